package testbed

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"
)

// nobody runs the servers when we are root, which they refuse to be.
const nobody = 65534

// watchdog keeps the last line that it read, a list of signal:pid. Its input
// ends when the sandbox closes or its owner dies, and then it cleans up.
const watchdog = `while read -r line; do running=$line; done
for each in $running; do kill -"${each%:*}" "${each#*:}"; done
[ -z "$running" ] || sleep 1
rm -rf "$1"`

// A Sandbox is a temporary directory and the processes that work in it. None of them outlives this process.
type Sandbox struct {
	Dir string

	watchdog *exec.Cmd
	orders   io.WriteCloser

	mu      sync.Mutex
	running map[*Process]bool
}

// NewSandbox makes a directory that an Unprivileged command can write to.
func NewSandbox() (*Sandbox, error) {
	// Not TMPDIR: it may be private to root, or too long for a socket's path.
	dir, err := os.MkdirTemp("/tmp", "fenceproxy-")
	if err != nil {
		return nil, err
	}
	s := &Sandbox{Dir: dir, watchdog: exec.Command("sh", "-c", watchdog, "watchdog", dir), running: map[*Process]bool{}}
	s.watchdog.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // out of reach of Ctrl-C
	s.orders, err = s.watchdog.StdinPipe()
	if err == nil {
		err = errors.Join(handOver(dir), s.watchdog.Start())
	}
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	return s, nil
}

// Close kills the processes and removes the directory.
func (s *Sandbox) Close() {
	s.mu.Lock()
	var running []*Process
	for p := range s.running {
		running = append(running, p)
	}
	s.mu.Unlock()
	for _, p := range running {
		p.Kill()
	}
	_ = s.orders.Close()
	_ = s.watchdog.Wait() // fails only on a second Close
}

// Start runs cmd in the background, with its output in a log. crash is the signal that ends it at once.
func (s *Sandbox) Start(cmd *exec.Cmd, crash syscall.Signal) (*Process, error) {
	log, err := os.CreateTemp(s.Dir, filepath.Base(cmd.Path)+"-*.log")
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd.Dir, cmd.Stdout, cmd.Stderr = s.Dir, log, log
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	p := &Process{Process: cmd.Process, crash: crash, log: log.Name(), exited: make(chan struct{})}
	s.track(p, true)
	go func() {
		p.exitErr = cmd.Wait()
		s.track(p, false)
		close(p.exited)
	}()
	return p, nil
}

// Serve runs a fenceproxy binary with the text of a policy, and waits until it listens.
func (s *Sandbox) Serve(binary, policy string, flags ...string) (*Process, error) {
	file, err := os.CreateTemp(s.Dir, "policy-*.toml")
	if err != nil {
		return nil, err
	}
	_, err = file.WriteString(policy)
	binary, absErr := filepath.Abs(binary)
	if err := errors.Join(err, absErr, file.Close()); err != nil {
		return nil, err
	}
	p, err := s.Start(exec.Command(binary, append([]string{"serve", "--config", file.Name()}, flags...)...), syscall.SIGKILL)
	if err != nil {
		return nil, err
	}
	return p, p.Await(func() error {
		if !strings.Contains(p.Log(), "msg=ready") {
			return errors.New("it has not logged that it is ready")
		}
		return nil
	})
}

func (s *Sandbox) track(p *Process, running bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if running {
		s.running[p] = true
	} else {
		delete(s.running, p)
	}
	var line string
	for p := range s.running {
		line += fmt.Sprintf("%d:%d ", p.crash, p.Pid)
	}
	fmt.Fprintln(s.orders, line)
}

// A Process is a program running in a sandbox.
type Process struct {
	*os.Process
	crash   syscall.Signal
	log     string
	exited  chan struct{}
	exitErr error // set before exited is closed
}

// Kill ends the process, and waits until it has gone.
func (p *Process) Kill() {
	_ = p.Signal(p.crash) // fails only if it has gone already
	<-p.exited
}

// ExitError waits until the process has gone, and returns nil if its status was 0.
func (p *Process) ExitError() error {
	<-p.exited
	return p.exitErr
}

// Log returns the process's output so far.
func (p *Process) Log() string {
	text, err := os.ReadFile(p.log)
	if err != nil {
		return err.Error()
	}
	return string(text)
}

// Await calls ready until it succeeds. It gives up if the process exits, or after two minutes.
func (p *Process) Await(ready func() error) error {
	deadline := time.After(startTimeout)
	for {
		err := ready()
		if err == nil {
			return nil
		}
		select {
		case <-p.exited:
			return fmt.Errorf("it exited:\n%s", p.Log())
		case <-deadline:
			return fmt.Errorf("not ready after %v: %w\n%s", startTimeout, err, p.Log())
		case <-time.After(25 * time.Millisecond):
		}
	}
}

// Unprivileged makes cmd run as nobody if we are root, and returns it.
func Unprivileged(cmd *exec.Cmd) *exec.Cmd {
	if os.Geteuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
	return cmd
}

// handOver gives a file to the user that Unprivileged commands run as.
func handOver(path string) error {
	if os.Geteuid() != 0 {
		return nil
	}
	return os.Chown(path, nobody, nobody)
}
