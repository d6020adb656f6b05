package seal

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	roleVariable = "SEAL_TEST_ROLE"
	greeterPort  = "127.0.0.1:7000"
)

// TestMain also plays the sealed program.
func TestMain(m *testing.M) {
	switch os.Getenv(roleVariable) {
	case "reach":
		_, tcp := net.Dial("tcp", os.Args[1])
		_, socket := net.Dial("unix", os.Args[2])
		shown, _ := os.ReadFile("/etc/shown")
		fmt.Println("tcp", tcp == nil, "socket", socket == nil, "read", string(shown),
			"overwrite", os.WriteFile("/etc/shown", nil, 0) == nil, "write", os.WriteFile("/tmp/own", nil, 0o600) == nil)
		os.Exit(7)
	case "greet":
		listener, _ := net.Listen("tcp", greeterPort)
		for {
			conn, _ := listener.Accept()
			fmt.Fprint(conn, "hello")
			conn.Close()
		}
	}
	os.Exit(m.Run())
}

func playing(t *testing.T, role string, args ...string) Spec {
	self, err := os.Executable()
	require.NoError(t, err)
	return Spec{Root: t.TempDir(), Files: map[string]string{"/program": self}, Args: append([]string{"/program"}, args...), Env: []string{roleVariable + "=" + role}}
}

func TestASealedProgramReachesNeitherPortsNorSocketsNorFiles(t *testing.T) {
	t.Chdir(t.TempDir()) // a socket's path must be short
	tcp, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer tcp.Close()
	socket, err := net.Listen("unix", "s")
	require.NoError(t, err)
	defer socket.Close()
	dir, err := os.Getwd()
	require.NoError(t, err)
	require.NoError(t, os.WriteFile("shown", []byte("text"), 0o600))

	spec := playing(t, "reach", tcp.Addr().String(), filepath.Join(dir, "s"))
	spec.Files["/etc/shown"] = filepath.Join(dir, "shown")
	var output bytes.Buffer
	program, err := Start(t.Context(), spec, &output)
	require.NoError(t, err)
	var exit *exec.ExitError
	require.ErrorAs(t, program.Wait(), &exit)
	assert.Equal(t, 7, exit.ExitCode())
	assert.Equal(t, "tcp false socket false read text overwrite false write true\n", output.String())
	assert.FileExists(t, filepath.Join(spec.Root, "tmp", "own"))

	spec.Files["/etc/shown"] = filepath.Join(dir, "s")
	_, err = Start(t.Context(), spec, &output)
	assert.ErrorContains(t, err, "is not a regular file")
}

func TestTheCallerReachesASealedProgramWhichEndsWithTheCaller(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	program, err := Start(ctx, playing(t, "greet"), io.Discard)
	require.NoError(t, err)
	var conn net.Conn
	require.Eventually(t, func() bool {
		conn, err = program.Dial(ctx, greeterPort)
		return err == nil
	}, time.Minute, 10*time.Millisecond)
	defer conn.Close()
	greeting, err := io.ReadAll(conn)
	require.NoError(t, err)
	assert.Equal(t, "hello", string(greeting))

	require.NoError(t, program.control.Close()) // as the kernel does when the caller is killed
	require.Error(t, program.Wait())
	assert.NoError(t, ctx.Err())
}

func TestTheFirstProcessRefusesTheCallersNamespaces(t *testing.T) {
	own, err := namespaceIDs()
	require.NoError(t, err)
	assert.Error(t, verifyNamespaces(own))
	assert.Error(t, verifyNamespaces(nil))
}
