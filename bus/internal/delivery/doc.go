// Package delivery takes one received message to its handler, and settles it.
//
// Package consume fetches messages and calls [Processor.Admit] for each. A worker
// then runs these steps, which are the body of delivery.Run and delivery.try:
//
//  1. Triage. A message that is early or of another store goes round again, one
//     that has expired is dropped, and an event that no handler takes is archived.
//  2. The [Breaker] holds messages back while many are failing.
//  3. The [CrashGuard] keeps apart messages that may have killed a process.
//  4. Memory is reserved from the endpoint's account.
//  5. The attempt: the message is restored and decoded, and its handler runs.
//  6. Settling. Success is acknowledged. A failure becomes a delayed copy or a
//     dead letter, as package policy decides.
//
// While a message waits for its worker, its moved values may be fetched ahead; see ahead.go.
//
// A pack takes none of these steps. It is opened, and each of its members does.
//
// These must stay true:
//
//   - A message is acknowledged only once whatever replaces it is durable.
//   - Its blobs are held from its arrival until it is settled.
//   - An outage, a lost lease or a shutdown uses up no attempt and counts no crash.
//   - No step waits for the handlers of another endpoint.
package delivery
