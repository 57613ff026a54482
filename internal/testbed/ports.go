package testbed

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
)

// These ports are below those that Linux and macOS pick for port 0 and for outgoing connections.
const firstPort, lastPort = 21000, 23000

// reservations holds the lock file of each port that this process has taken. They stay open until it ends.
var reservations struct {
	sync.Mutex
	locks []*os.File
}

// FreeAddr reserves a loopback address for a program that cannot listen on port 0.
//
// A port that the kernel picks is anybody's again once its probe is closed, or while its server restarts.
// A client then reaches another test's server: pgx, for one, reads MariaDB's greeting as a CopyData message.
func FreeAddr() (string, error) {
	cache, err := cacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, "ports")
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	for port := firstPort; port <= lastPort; port++ {
		lock, err := os.Create(filepath.Join(dir, strconv.Itoa(port)))
		if err != nil {
			return "", err
		}
		addr := net.JoinHostPort("127.0.0.1", strconv.Itoa(port))
		if syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) != nil || !canListen(addr) {
			_ = lock.Close()
			continue
		}
		reservations.Lock()
		reservations.locks = append(reservations.locks, lock)
		reservations.Unlock()
		return addr, nil
	}
	return "", fmt.Errorf("no port from %d to %d is free", firstPort, lastPort)
}

func canListen(addr string) bool {
	// A child that is forked meanwhile would hold the probe open until it has called exec.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	probe, err := net.Listen("tcp", addr)
	return err == nil && probe.Close() == nil
}
