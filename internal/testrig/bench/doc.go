// Package bench measures claimbus beside what a Go team would use instead. It
// is a module of its own, so that the peers stay out of users' builds. Run it
// with `make bench`; each benchmark prints a table.
package bench
