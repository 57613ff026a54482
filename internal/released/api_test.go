package released

import (
	"bytes"
	"encoding/json"
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/fenceproxy/fenceproxy/"

func TestAPI(t *testing.T) {
	var lines []string
	for _, pkg := range publicPackages(t) {
		lines = append(lines, describePackage(pkg)...)
	}
	checkListing(t, "testdata/api.txt", lines)
}

func TestAPIListingTellsABreakFromAnAddition(t *testing.T) {
	for _, c := range []struct {
		before, after string
		breaks        bool
	}{
		{"func F(a int) {}", "func F(b int) {}; func G() {}", false},
		{"func F(int) {}", "func F(int, ...int) {}", true},
		{"func F() {}", "var F = func() {}", true},
		{"const C = 1", "const C = 2", true},
		{"const C = 1", "const C int = 1", true},
		{"var V int", "var V int64", true},
		{"type T int", "type T uint", true},
		{"type T struct{ A int }", "type T struct{ A, B, c int }", false},
		{"type T struct{ A int }", "type T struct{ a int }", true},
		{"type T struct{ A int }", "type T struct{ A int; b []int }", true},
		{"type T struct{ e }; type e struct{ A int }", "type T struct{ e }; type e struct{}", true},
		{"type T int; func (*T) M() {}", "type T int; func (T) M() {}", false},
		{"type T int; func (T) M() {}", "type T int; func (*T) M() {}", true},
		{"type I interface{ M() }", "type I interface{ M(); N() }", true},
		{"type I interface{ M() }", "type I interface{ M(); n() }", true},
		{"type T[K any] struct{}", "type T[K comparable] struct{}", true},
		{"type t int; func (t) M() {}; func F() t { return 0 }", "type t int; func F() t { return 0 }", true},
	} {
		listing := strings.Join(describeSource(t, c.before), "\n")
		gone := missing(listing, describeSource(t, c.after))
		if (len(gone) > 0) != c.breaks {
			t.Errorf("from %q to %q: these lines are gone: %q", c.before, c.after, gone)
		}
	}
}

func describeSource(t *testing.T, source string) []string {
	t.Helper()
	files := token.NewFileSet()
	file, err := parser.ParseFile(files, "p.go", "package p; "+source, 0)
	if err != nil {
		t.Fatal(err)
	}
	pkg, err := new(types.Config).Check("p", files, []*ast.File{file}, nil)
	if err != nil {
		t.Fatal(err)
	}
	return describePackage(pkg)
}

// publicPackages reads the compiler's export data of each package that another module can import.
func publicPackages(t *testing.T) []*types.Package {
	t.Helper()
	args := []string{"list", "-export", "-json=ImportPath,Dir,GoFiles,Export"}
	build, _ := debug.ReadBuildInfo()
	if slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		args = append(args, "-race") // The test run has compiled the packages this way already.
	}
	for path := range strings.FieldsSeq(goCommand(t, "list", "-f", `{{if and .GoFiles (ne .Name "main")}}{{.ImportPath}}{{end}}`, module+"...")) {
		if !strings.Contains(path, "/internal/") && !strings.HasPrefix(path, module+"integration") {
			args = append(args, path)
		}
	}
	var public []*types.Package
	decoder := json.NewDecoder(strings.NewReader(goCommand(t, args...)))
	for decoder.More() {
		var listed struct {
			ImportPath, Dir, Export string
			GoFiles                 []string
		}
		err := decoder.Decode(&listed)
		if err != nil {
			t.Fatal(err)
		}
		// The go command reuses a test's result until a file that the test itself has looked at changes.
		for _, name := range listed.GoFiles {
			_, _ = os.Stat(filepath.Join(listed.Dir, name))
		}
		open := func(string) (io.ReadCloser, error) { return os.Open(listed.Export) }
		pkg, err := importer.ForCompiler(token.NewFileSet(), "gc", open).Import(listed.ImportPath)
		if err != nil {
			t.Fatal(err)
		}
		public = append(public, pkg)
	}
	return public
}

func goCommand(t *testing.T, args ...string) string {
	t.Helper()
	var stderr bytes.Buffer
	command := exec.Command("go", args...)
	command.Stderr = &stderr
	output, err := command.Output()
	if err != nil {
		t.Fatalf("go %s: %v\n%s", args[0], err, &stderr)
	}
	return string(output)
}

// A description collects the lines for one package.
type description struct {
	pkg   *types.Package
	lines []string
	// hidden has the unexported types that an exported name leads to. A program can use their
	// exported fields and methods.
	hidden []*types.TypeName
}

func describePackage(pkg *types.Package) []string {
	d := &description{pkg: pkg}
	for _, name := range pkg.Scope().Names() {
		if !token.IsExported(name) {
			continue
		}
		switch object := pkg.Scope().Lookup(name).(type) {
		case *types.Const:
			d.add("const %s %s = %s", name, d.spell(object.Type()), object.Val().ExactString())
		case *types.Var:
			d.add("var %s %s", name, d.spell(object.Type()))
		case *types.Func:
			d.add("func %s%s", name, d.signature(object.Signature()))
		case *types.TypeName:
			d.addType(object)
		}
	}
	for i := 0; i < len(d.hidden); i++ { // Describing one may find more.
		d.addMembers(d.hidden[i].Name(), d.hidden[i].Type())
	}
	return d.lines
}

func (d *description) add(format string, args ...any) {
	d.lines = append(d.lines, strings.TrimPrefix(d.pkg.Path(), module)+": "+fmt.Sprintf(format, args...))
}

func (d *description) addType(object *types.TypeName) {
	name := object.Name()
	parameters := ""
	named, ok := object.Type().(*types.Named)
	if ok {
		parameters = d.typeParameters(named.TypeParams())
	}
	switch underlying := object.Type().Underlying().(type) {
	case *types.Struct:
		d.add("type %s%s struct", name, parameters)
	case *types.Interface:
		// One line names all the methods, since a new one breaks every implementation.
		var methods []string
		for method := range underlying.Methods() {
			methods = append(methods, method.Name())
		}
		d.add("type %s%s interface { %s }", name, parameters, strings.Join(methods, ", "))
	default:
		d.add("type %s%s %s", name, parameters, d.spell(underlying))
	}
	if types.Comparable(object.Type()) {
		d.add("type %s is comparable", name)
	}
	d.addMembers(name, object.Type())
}

func (d *description) addMembers(name string, typ types.Type) {
	d.addFields(name, typ)
	// A value's methods are listed for the pointer too, so a pointer receiver may become a value receiver.
	for receiver, typ := range map[string]types.Type{name: typ, "*" + name: types.NewPointer(typ)} {
		for selection := range types.NewMethodSet(typ).Methods() {
			method := selection.Obj().(*types.Func)
			if method.Exported() {
				d.add("method (%s) %s%s", receiver, method.Name(), d.signature(method.Signature()))
			}
		}
	}
}

func (d *description) addFields(name string, typ types.Type) {
	pointer, ok := typ.(*types.Pointer)
	if ok {
		typ = pointer.Elem()
	}
	structure, ok := typ.Underlying().(*types.Struct)
	if !ok {
		return
	}
	for field := range structure.Fields() {
		switch {
		case field.Exported() && field.Embedded():
			d.add("field %s embeds %s", name, d.spell(field.Type()))
		case field.Exported():
			d.add("field %s.%s %s", name, field.Name(), d.spell(field.Type()))
		case field.Embedded():
			d.addFields(name, field.Type())
		}
	}
}

// spell writes a type without the names of parameters, which are free to change.
func (d *description) spell(typ types.Type) string {
	switch typ := typ.(type) {
	case *types.Signature:
		return "func" + d.signature(typ)
	case *types.Pointer:
		return "*" + d.spell(typ.Elem())
	case *types.Slice:
		return "[]" + d.spell(typ.Elem())
	case *types.Map:
		return "map[" + d.spell(typ.Key()) + "]" + d.spell(typ.Elem())
	case *types.Named:
		object := typ.Obj()
		if object.Pkg() == d.pkg && !object.Exported() && !slices.Contains(d.hidden, object) {
			d.hidden = append(d.hidden, object)
		}
	}
	return types.TypeString(typ, func(other *types.Package) string {
		if other == d.pkg {
			return ""
		}
		return strings.TrimPrefix(other.Path(), module)
	})
}

func (d *description) signature(signature *types.Signature) string {
	parameters := d.spellAll(signature.Params())
	if signature.Variadic() {
		last := len(parameters) - 1
		parameters[last] = "..." + strings.TrimPrefix(parameters[last], "[]")
	}
	text := d.typeParameters(signature.TypeParams()) + "(" + strings.Join(parameters, ", ") + ")"
	if signature.Results().Len() > 0 {
		text += " (" + strings.Join(d.spellAll(signature.Results()), ", ") + ")"
	}
	return text
}

func (d *description) spellAll(tuple *types.Tuple) []string {
	var spelt []string
	for variable := range tuple.Variables() {
		spelt = append(spelt, d.spell(variable.Type()))
	}
	return spelt
}

func (d *description) typeParameters(list *types.TypeParamList) string {
	if list.Len() == 0 {
		return ""
	}
	var spelt []string
	for parameter := range list.TypeParams() {
		spelt = append(spelt, parameter.Obj().Name()+" "+d.spell(parameter.Constraint()))
	}
	return "[" + strings.Join(spelt, ", ") + "]"
}
