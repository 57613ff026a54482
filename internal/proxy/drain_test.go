package proxy_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/fenceproxy/fenceproxy/internal/admin"
	"github.com/fenceproxy/fenceproxy/internal/testbed"
)

func TestItServesOnWhileReadinessIsSeenToFail(t *testing.T) {
	// The delay outlasts the test, whose end cuts it short as a second signal would.
	p := start(t, listener("127.0.0.1:0", muteServer(t))+metrics+fence+"[limits]\ndrain_delay = '1h'", inTransaction)
	go p.Drain()
	testbed.Eventually(t, "/readyz to fail", func() bool {
		status, _ := get(t, p, "/readyz")
		return status == http.StatusServiceUnavailable
	})
	dial(t, "tcp", p.Addr).expect("open")
	if log := p.Log(); strings.Contains(log, "msg=draining") {
		t.Errorf("it drains already:\n%s", log)
	}
}

func TestTheDrainFollowsItsDelay(t *testing.T) {
	p := start(t, listener("127.0.0.1:0", muteServer(t))+fence+"[limits]\ndrain_delay = '10ms'", inTransaction)
	c := dial(t, "tcp", p.Addr).expect("open")
	go p.Drain()
	c.expect("draining").send(".").expect("committed").expectEnd()
	awaitLog(t, p, "stopped")
}

func TestConnectionsCanBeMadeToLeaveAReplacedUpstream(t *testing.T) {
	const rest, drain = "[admin]\nlisten = '127.0.0.1:0'\n" + fence, "upstream_change = 'drain'\n"
	first, second := muteServer(t), muteServer(t)
	p := start(t, listener("127.0.0.1:0", first)+rest, inTransaction)
	old := dial(t, "tcp", p.Addr).expect("open")

	must(t, p.Reload(listener("127.0.0.1:0", second)+rest))
	current := dial(t, "tcp", p.Addr).expect("open")
	if strings.Contains(p.Log(), "replaced upstream") {
		t.Fatal("a connection is drained by default")
	}

	must(t, p.Reload(listener("127.0.0.1:0", second)+drain+rest))
	awaitLog(t, p, `replaced upstream" connections=1`)
	old.expect("draining").send(".").expect("committed").expectEnd()
	awaitMetric(t, p, 1, "fenceproxy_connections")
	status, err := admin.AskStatus(t.Context(), p.AdminAddr)
	must(t, err)
	if c := status.Connections; len(c) != 1 || c[0].Upstream != second || c[0].Client != current.LocalAddr().String() {
		t.Errorf("the connections are %+v", c)
	}
}

func TestAListenersModeFollowsAReload(t *testing.T) {
	p := start(t, anyListener+anyListener+"mode = 'observe'\n"+fence, describe)
	first := dial(t, "tcp", p.Addrs[0]).expect("mode=enforce")
	second := dial(t, "tcp", p.Addrs[1]).expect("mode=observe")
	must(t, p.Reload(anyListener+"mode = 'off'\n"+anyListener+fence))
	first.send(".").expect("mode=off")
	second.send(".").expect("mode=enforce")
}
