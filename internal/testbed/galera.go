package testbed

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

// galeraProvider is where Debian's galera-4 puts the replication library.
const galeraProvider = "/usr/lib/galera/libgalera_smm.so"

// NewGalera starts a cluster of two MariaDB nodes for one test.
// The first has a quorum by itself, so it goes on when the second is killed.
func NewGalera(t testing.TB, opts Options) [2]*Server {
	t.Helper()
	Need(t, installGalera())
	var nodes [2]*Server
	peer := "" // A node with no peer founds the cluster.
	for i := range nodes {
		group := reserveAddr(t)
		provider := []string{
			"gmcast.listen_addr=tcp://" + group, "ist.recv_addr=" + reserveAddr(t), "ist.recv_bind=127.0.0.1",
			"gcache.size=16M", fmt.Sprint("pc.weight=", len(nodes)-i),
		}
		nodeOpts := opts
		nodeOpts.Settings = append([]string{
			"wsrep-on=ON", "wsrep-provider=" + galeraProvider, "wsrep-provider-options=" + strings.Join(provider, ";"),
			"wsrep-cluster-address=gcomm://" + peer, "wsrep-node-address=" + group, fmt.Sprint("wsrep-node-name=node", i+1),
			"wsrep-sst-method=rsync", "wsrep-sst-receive-address=" + reserveAddr(t),
			"binlog-format=ROW", "innodb-autoinc-lock-mode=2",
		}, opts.Settings...)
		nodes[i] = New(t, MariaDB, nodeOpts)
		peer = group
	}
	for _, node := range nodes {
		// With wsrep_sync_wait a read fails until the node has caught up with the cluster.
		Need(t, node.process.Await(func() error { return node.Exec("", "SET wsrep_sync_wait = 1", "SELECT 1 FROM mysql.db") }))
	}
	return nodes
}

func reserveAddr(t testing.TB) string {
	t.Helper()
	addr, err := FreeAddr()
	Need(t, err)
	return addr
}

func installGalera() error {
	err := locked("apt", func() error {
		if _, err := os.Stat(galeraProvider); err == nil {
			return nil
		}
		return aptInstall([]string{"galera-4"})
	})
	if err != nil {
		return fmt.Errorf("%s is %w (on Debian: apt-get install galera-4): %w", galeraProvider, ErrMissing, err)
	}
	return nil
}
