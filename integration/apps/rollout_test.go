package apps_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/fenceproxy/fenceproxy/internal/testbed"
)

// A rollout is a DBA with the binary, a policy file and docs/rollout.md.
type rollout struct {
	binary  string
	sandbox *testbed.Sandbox
	policy  string // the file
	listen  string
	proxy   *testbed.Process
}

// run runs a command that must not fail, though it may have findings.
func (r *rollout) run(t *testing.T, args ...string) (stdout string, status int) {
	t.Helper()
	var stderr bytes.Buffer
	cmd := exec.Command(r.binary, args...)
	cmd.Stderr = &stderr
	text, err := cmd.Output()
	if err != nil && cmd.ProcessState.ExitCode() != 1 {
		t.Fatalf("%s: %v\n%s", cmd, err, &stderr)
	}
	return string(text), cmd.ProcessState.ExitCode()
}

func (s site) dsn() string {
	return fmt.Sprintf("%s://%s:%s@%s/%s", s.server.Flavor.Protocol(), testbed.User, testbed.Password, s.server.Addr, s.database)
}

var listenKey = regexp.MustCompile(`(?m)^listen = "127.0.0.1:\d+"`)

// newRollout takes the policy that init writes for a site, and changes only its ports.
func newRollout(t *testing.T, binary string, s site) (r *rollout, policy string) {
	sandbox, err := testbed.NewSandbox()
	check(t, err)
	t.Cleanup(sandbox.Close)
	r = &rollout{binary: binary, sandbox: sandbox, policy: filepath.Join(sandbox.Dir, "policy.toml")}
	policy, _ = r.run(t, "init", "--dsn", s.dsn())
	policy = listenKey.ReplaceAllStringFunc(policy, func(string) string {
		addr, err := testbed.FreeAddr()
		check(t, err)
		if r.listen == "" {
			r.listen = addr
		}
		return fmt.Sprintf("listen = %q", addr)
	})
	check(t, os.WriteFile(r.policy, []byte(policy), 0o600))
	return r, policy
}

func (r *rollout) serve(t *testing.T) {
	var err error
	r.proxy, err = r.sandbox.Start(exec.Command(r.binary, "serve", "--config", r.policy), syscall.SIGKILL)
	check(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the proxy's log:\n%s", r.proxy.Log())
		}
	})
	r.awaitLog(t, "msg=ready", 1)
}

func (r *rollout) awaitLog(t *testing.T, text string, count int) {
	t.Helper()
	check(t, r.proxy.Await(func() error {
		if strings.Count(r.proxy.Log(), text) < count {
			return errors.New("the log lacks " + text)
		}
		return nil
	}))
}

// edit replaces a line of the policy, checks the file, and reloads it.
func (r *rollout) edit(t *testing.T, line, replacement string) {
	t.Helper()
	policy, err := os.ReadFile(r.policy)
	check(t, err)
	if !strings.Contains(string(policy), "\n"+line+"\n") {
		t.Fatalf("the policy lacks %s", line)
	}
	check(t, os.WriteFile(r.policy, []byte(strings.Replace(string(policy), "\n"+line+"\n", "\n"+replacement+"\n", 1)), 0o600))
	r.run(t, "check", "--config", r.policy)
	const reloaded = "policy reloaded"
	before := strings.Count(r.proxy.Log(), reloaded)
	check(t, r.proxy.Signal(syscall.SIGHUP))
	r.awaitLog(t, reloaded, before+1)
}

// A report is what the tests read of the output of report --json.
type report struct {
	Verdict string
	Tables  []struct {
		Table    string
		Findings []struct{ Kind string }
	}
}

// findings spells those about fenced tables, each as "table kind".
func (r report) findings() (findings []string) {
	for _, table := range r.Tables {
		for _, finding := range table.Findings {
			if finding.Kind != "unfenced" {
				findings = append(findings, table.Table+" "+finding.Kind)
			}
		}
	}
	return findings
}

func (r *rollout) report(t *testing.T, flags ...string) (answer report) {
	t.Helper()
	args := append([]string{"report", "--config", r.policy}, flags...)
	text, status := r.run(t, append(args, "--json")...)
	check(t, json.Unmarshal([]byte(text), &answer))
	if (status == 0) != (answer.Verdict == "safe") {
		t.Errorf("the verdict is %s, and the exit status %d", answer.Verdict, status)
	}
	t.Logf("report %s: %s, with %q", strings.Join(flags, " "), answer.Verdict, answer.findings())
	return answer
}
