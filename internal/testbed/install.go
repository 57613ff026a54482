package testbed

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// ErrMissing marks a program that is not on the machine and could not be installed.
var ErrMissing = errors.New("not installed")

// install returns the directory that holds the flavor's server.
func install(flavor Flavor) (string, error) {
	pkg := flavor.source()
	if pkg.flavor == "" {
		return "", fmt.Errorf("unknown flavor %q", flavor)
	}
	if pkg.suite != "" {
		root, err := cached(pkg.prefix, func(dir string) error { return unpackMariaDB(dir, pkg) })
		if err != nil {
			return "", fmt.Errorf("%s is %w: %w", flavor, ErrMissing, err)
		}
		return filepath.Join(root, "usr", "bin"), nil
	}
	if pkg.conda == nil {
		server, err := Program(pkg.program(), pkg.apt...)
		return filepath.Dir(server), err
	}
	prefix, err := cached(pkg.prefix, func(dir string) error {
		if lookPath("micromamba") == "" {
			return errors.New("it comes from conda-forge, and micromamba is not on PATH")
		}
		fmt.Fprintln(os.Stderr, "testbed: installing", strings.Join(pkg.conda, " "), "from conda-forge into", dir)
		args := []string{"create", "--yes", "--quiet", "--prefix", dir, "--override-channels", "--channel", "conda-forge"}
		return run(exec.Command(lookPath("micromamba"), append(args, pkg.conda...)...))
	})
	if err != nil {
		return "", fmt.Errorf("%s is %w: %w", flavor, ErrMissing, err)
	}
	return filepath.Join(prefix, "bin"), nil
}

// Program returns the path of a program, after installing its Debian packages if it is not there.
func Program(name string, debianPackages ...string) (string, error) {
	if path := lookPath(name); path != "" {
		return path, nil
	}
	err := locked("apt", func() error {
		if lookPath(name) != "" { // another process has just installed it
			return nil
		}
		return aptInstall(debianPackages)
	})
	if path := lookPath(name); path != "" {
		return path, nil
	}
	err = cmp.Or(err, errors.New("its package did not bring it"))
	return "", fmt.Errorf("%s is %w (on Debian: apt-get install %s): %w", name, ErrMissing, strings.Join(debianPackages, " "), err)
}

func aptInstall(names []string) error {
	command := []string{"env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq", "-o", "DPkg::Lock::Timeout=300"}
	if os.Geteuid() != 0 {
		command = slices.Insert(command, 0, "sudo")
	}
	for _, need := range []string{"apt-get", command[0]} {
		if lookPath(need) == "" {
			return fmt.Errorf("there is no %s to install it with", need)
		}
	}
	fmt.Fprintln(os.Stderr, "testbed: installing", strings.Join(names, " "), "with apt-get")
	apt := func(args ...string) error { return run(exec.Command(command[0], slices.Concat(command[1:], args)...)) }
	updateErr := apt("update") // one broken source fails it, and may not be the one that we need
	if err := apt(append([]string{"install", "--yes", "--no-install-recommends"}, names...)...); err != nil {
		return errors.Join(updateErr, err)
	}
	return nil
}

// lookPath also looks where packages put the servers that they keep off PATH. It returns "" for no such program.
func lookPath(name string) string {
	candidates := []string{"/usr/lib/postgresql/15/bin/" + name, name, "/usr/sbin/" + name}
	for _, pattern := range []string{"/usr/lib/postgresql/*/bin/", "/usr/pgsql-*/bin/", "/opt/homebrew/opt/postgresql*/bin/"} {
		matches, _ := filepath.Glob(pattern + name) // the patterns are well formed
		candidates = append(candidates, matches...)
	}
	for _, candidate := range candidates {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	return ""
}

// cacheDir is outside root's home, which the user that runs root's servers cannot enter.
func cacheDir() (string, error) {
	base := "/var/cache"
	if os.Geteuid() != 0 {
		var err error
		base, err = os.UserCacheDir()
		if err != nil {
			return "", err
		}
	}
	dir := filepath.Join(base, "fenceproxy-testbed")
	return dir, os.MkdirAll(dir, 0o755)
}

// cached returns a directory of the cache, which build creates unless an earlier call has completed it.
func cached(name string, build func(dir string) error) (string, error) {
	cache, err := cacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, name)
	return dir, locked(name, func() error {
		marker := filepath.Join(dir, ".complete")
		if _, err := os.Stat(marker); err == nil {
			return nil
		}
		if err := os.RemoveAll(dir); err != nil {
			return err
		}
		if err := build(dir); err != nil {
			return err
		}
		return writeFile(marker, "")
	})
}

// locked keeps the test binaries that go test runs side by side from doing the same job at once.
func locked(name string, job func() error) error {
	cache, err := cacheDir()
	if err != nil {
		return err
	}
	lock, err := os.Create(filepath.Join(cache, name+".lock"))
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return fmt.Errorf("lock %s: %w", lock.Name(), err)
	}
	return job()
}

func run(cmd *exec.Cmd) error {
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, output)
	}
	return nil
}

// writeFile writes a file that a server can read, whatever the umask.
func writeFile(path, text string) error {
	return errors.Join(os.WriteFile(path, []byte(text), 0o644), os.Chmod(path, 0o644))
}
