// Package ordering proves that groups keep their order from an outbox to
// several consumers, while messages fail and every process is killed.
//
// A producer numbers each group's messages. Each consumer appends what it has
// handled to one file before it acknowledges, so the file's order is the order of
// events. A message may repeat, but may not come before all ahead of it have.
// "make order" runs it at full size.
package ordering
