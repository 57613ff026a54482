package testbed

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// mariaDBPrograms are the compiled programs that the tests run, and those that mariadb-install-db does.
var mariaDBPrograms = []string{"sbin/mariadbd", "bin/mariadb", "bin/mariadb-dump", "bin/my_print_defaults", "bin/resolveip"}

// unpackMariaDB puts the MariaDB of another Debian release into root, with that release's libraries. It installs
// nothing of that release on the system. The server is linked into usr/bin, so that all programs are in one directory.
func unpackMariaDB(root string, pkg source) error {
	mmdebstrap, err := Program("mmdebstrap", "mmdebstrap")
	if err != nil {
		return err
	}
	fmt.Fprintln(os.Stderr, "testbed: unpacking", strings.Join(pkg.apt, " "), "of Debian", pkg.suite, "into", root)
	err = run(exec.Command(mmdebstrap, "--quiet", "--variant=extract", "--include="+strings.Join(pkg.apt, ","), pkg.suite, root))
	if err != nil {
		return err
	}
	for _, program := range mariaDBPrograms {
		err = useOwnLibraries(root, filepath.Join(root, "usr", program))
		if err != nil {
			return err
		}
	}
	return os.Symlink("../sbin/mariadbd", filepath.Join(root, "usr/bin/mariadbd"))
}

// useOwnLibraries replaces a program with a script that has root's dynamic loader run it, since it may need a newer libc than the system's.
func useOwnLibraries(root, program string) error {
	// The patterns are well formed. Releases before Debian 12 keep libc in /lib.
	loaders, _ := filepath.Glob(filepath.Join(root, "lib/*-linux-gnu/ld-linux*"))
	merged, _ := filepath.Glob(filepath.Join(root, "usr/lib/*-linux-gnu/ld-linux*"))
	loaders = append(loaders, merged...)
	if len(loaders) == 0 {
		return fmt.Errorf("%s has no dynamic loader", root)
	}
	architecture := filepath.Base(filepath.Dir(loaders[0]))
	libraries := filepath.Join(root, "lib", architecture) + ":" + filepath.Join(root, "usr/lib", architecture)
	executable := program + ".elf"
	err := os.Rename(program, executable)
	if err != nil {
		return err
	}
	script := fmt.Sprintf("#!/bin/sh\nexec %q --library-path %q %q \"$@\"\n", loaders[0], libraries, executable)
	return errors.Join(writeFile(program, script), os.Chmod(program, 0o755))
}
