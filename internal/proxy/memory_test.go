package proxy_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/fenceproxy/fenceproxy/internal/session"
)

// takeMemory asks for a mebibyte, again for each byte that the client sends.
func takeMemory(_ context.Context, c *session.Client) error {
	for conn := c.Link.Client; ; conn.Discard(1) {
		fmt.Fprintln(conn, "error:", c.Link.Memory().Grow(1<<20))
		_, err := conn.Peek(1)
		if err != nil {
			return err
		}
	}
}

func TestTheMemoryLimitIsShownAndReloaded(t *testing.T) {
	p := start(t, anyListener+fence+"[limits]\nmemory = '1536KiB'", takeMemory)
	c := dial(t, "tcp", p.Addr).expect("error: <nil>")
	c.send(".").expect("limits.memory")
	awaitMetric(t, p, 1<<20, "fenceproxy_memory_used_bytes")
	awaitMetric(t, p, 1536<<10, "fenceproxy_memory_limit_bytes")

	must(t, p.Reload(anyListener+fence+"[limits]\nmemory = '8MiB'"))
	c.send(".").expect("error: <nil>")
	awaitMetric(t, p, 2<<20, "fenceproxy_memory_used_bytes")
	awaitMetric(t, p, 8<<20, "fenceproxy_memory_limit_bytes")
	c.Close()
	awaitMetric(t, p, 0, "fenceproxy_memory_used_bytes")
}
