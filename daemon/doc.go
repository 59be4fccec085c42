// Package daemon runs campaigns: one in a folder with Execute, or a lasting
// queue of them behind an HTTP API with Serve.
package daemon
