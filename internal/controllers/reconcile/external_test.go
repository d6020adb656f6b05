package reconcile_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/skeg-project/skeg/internal/controllers/reconcile"
)

// handles are the types and functions through which a controller reaches each external.
// A name that ends with a dot stands for a whole package.
var handles = map[reconcile.External][]string{
	reconcile.EtcdKeys:   {"store.Store", "store.Fence", "source.Loader"},
	reconcile.EtcdAdmin:  {"admin.Client"},
	reconcile.Kubernetes: {"nodes.Client", "csr.Client", "drain.Drainer", "events.Recorder", "apply.Options", "rest.Config"},
	reconcile.Disk: {
		"os.", "atomicfile.", "statedir.Dir", "statedir.Epoch", "statedir.File", "pki.Ensure", "pki.Worker", "selfcopy.Copies",
		"balancer.WriteConfig", "binaries.Path",
	},
	reconcile.Components:  {"executor.Executor", "proc.Find"},
	reconcile.Machine:     {"cri.Runtime", "hostcheck."},
	reconcile.Peers:       {"clients.Clients", "peerpb.", "relay.Relay"},
	reconcile.Downloads:   {"binaries.Path", "binaries.Dir"},
	reconcile.Backups:     {"backup.Uploader"},
	reconcile.MetricsPort: {"net.Listen"},
}

// The test reads each controller's source, and follows names within its package. It cannot see into a callback or an
// interface that the daemon passes in, and it tells a read from a write only for locks.
func TestControllersDeclareTheExternalsThatTheirCodeReaches(t *testing.T) {
	dirs, err := filepath.Glob("../*")
	require.NoError(t, err)
	var checked []string
	for _, dir := range dirs {
		pkg := parsePackage(t, dir)
		for name, declarations := range pkg {
			constructor, ok := declarations[0].(*ast.FuncDecl)
			if !ok || constructor.Type.Results == nil || types.ExprString(constructor.Type.Results.List[0].Type) != "reconcile.Controller" {
				continue
			}
			id := filepath.Base(dir) + "." + name
			checked = append(checked, id)
			used, writes := pkg.reachableFrom(constructor), declared(constructor, "WritesExternal")
			all := slices.Concat(declared(constructor, "ReadsExternal"), writes)
			for external, names := range handles {
				for _, handle := range names {
					if used[handle] {
						assert.Contains(t, all, external, "%s uses %s, and must declare it in ReadsExternal or WritesExternal", id, handle)
					}
				}
			}
			if used["reconcile.Holding"] {
				assert.Contains(t, writes, reconcile.EtcdKeys, "%s takes a lock, which is a write to etcd", id)
			}
			if pkg.takesCallback(constructor) {
				assert.NotEmpty(t, all, "%s takes a callback, and must declare what the callback touches", id)
			}
		}
	}
	assert.Subset(t, checked, []string{"config.Bootstrap", "controlplane.Pods", "manifests.Applier"}, "the test no longer finds the controllers")
}

// sourcePackage holds a package's functions and types by name. Methods are listed under a dot and their name.
type sourcePackage map[string][]ast.Node

func parsePackage(t *testing.T, dir string) sourcePackage {
	paths, err := filepath.Glob(filepath.Join(dir, "*.go"))
	require.NoError(t, err)
	pkg := sourcePackage{}
	for _, path := range slices.DeleteFunc(paths, func(path string) bool { return strings.HasSuffix(path, "_test.go") }) {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		require.NoError(t, err)
		ast.Inspect(file, func(node ast.Node) bool {
			switch node := node.(type) {
			case *ast.TypeSpec:
				pkg[node.Name.Name] = append(pkg[node.Name.Name], node)
			case *ast.FuncDecl:
				name := node.Name.Name
				if node.Recv != nil {
					name = "." + name
				}
				pkg[name] = append(pkg[name], node)
				return false
			}
			return true
		})
	}
	return pkg
}

// reachableFrom returns the names that root uses, directly or through the package's other declarations.
// A selector x.y is recorded as "x.y", "x." and ".y".
func (pkg sourcePackage) reachableFrom(root ast.Node) map[string]bool {
	used, visited := map[string]bool{}, map[ast.Node]bool{}
	var visit func(ast.Node) bool
	visit = func(node ast.Node) bool {
		switch node := node.(type) {
		case *ast.Ident:
			used[node.Name] = true
		case *ast.SelectorExpr:
			prefix := types.ExprString(node.X) + "."
			used[prefix], used[prefix+node.Sel.Name], used["."+node.Sel.Name] = true, true, true
			ast.Inspect(node.X, visit)
			return false
		case *ast.KeyValueExpr: // the key is a field's name
			ast.Inspect(node.Value, visit)
			return false
		case *ast.Field: // so are a field's and a parameter's
			ast.Inspect(node.Type, visit)
			return false
		}
		return true
	}
	ast.Inspect(root, visit)
	for before := -1; len(visited) != before; {
		before = len(visited)
		for name, declarations := range pkg {
			for _, declaration := range declarations {
				if used[name] && !visited[declaration] && (receiver(declaration) == "" || used[receiver(declaration)]) {
					visited[declaration] = true
					ast.Inspect(declaration, visit)
				}
			}
		}
	}
	return used
}

// receiver returns the name of a method's type, and "" for any other declaration.
func receiver(declaration ast.Node) string {
	method, ok := declaration.(*ast.FuncDecl)
	if !ok || method.Recv == nil {
		return ""
	}
	name, _, _ := strings.Cut(strings.TrimPrefix(types.ExprString(method.Recv.List[0].Type), "*"), "[")
	return name
}

func (pkg sourcePackage) takesCallback(constructor *ast.FuncDecl) bool {
	return slices.ContainsFunc(constructor.Type.Params.List, func(parameter *ast.Field) bool {
		definition := parameter.Type
		for _, declaration := range pkg[types.ExprString(definition)] {
			if named, ok := declaration.(*ast.TypeSpec); ok {
				definition = named.Type
			}
		}
		_, isFunc := definition.(*ast.FuncType)
		return isFunc
	})
}

// declared returns the externals that a constructor lists in a field of its Controller.
func declared(constructor *ast.FuncDecl, field string) (externals []reconcile.External) {
	for node := range ast.Preorder(constructor) {
		if pair, ok := node.(*ast.KeyValueExpr); ok && types.ExprString(pair.Key) == field {
			for _, element := range pair.Value.(*ast.CompositeLit).Elts {
				externals = append(externals, reconcile.External(strings.TrimPrefix(types.ExprString(element), "reconcile.")))
			}
		}
	}
	return externals
}
