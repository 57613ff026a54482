// Package cluster_test runs the proxy in front of servers of several nodes: Galera, with
// the -galera flag, and a Citus cluster that the environment names.
package cluster_test

import (
	"fmt"
	"testing"

	"github.com/fenceproxy/fenceproxy/internal/dialect"
	"github.com/fenceproxy/fenceproxy/internal/testbed"
)

var strategies = []string{"inline", "verify"}

// startProxy takes a listener, and one key of [fence] beside the tenant column.
func startProxy(t *testing.T, listener, key, value string) *testbed.Proxy {
	text := fmt.Sprintf("%s\n[fence]\ntenant_column = \"org_id\"\n%s = %q\n", listener, key, value)
	return testbed.StartProxy(t, text, dialect.Handlers())
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
