package binaries

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"testing/fstest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/skeg-project/skeg/pkg/config"
)

func tarball(t *testing.T, names ...string) []byte {
	var data bytes.Buffer
	zipped := gzip.NewWriter(&data)
	archive := tar.NewWriter(zipped)
	for _, name := range names {
		require.NoError(t, archive.WriteHeader(&tar.Header{Name: name, Size: int64(len(name))}))
		_, err := archive.Write([]byte(name))
		require.NoError(t, err)
	}
	require.NoError(t, archive.Close())
	require.NoError(t, zipped.Close())
	return data.Bytes()
}

func TestEtcdComesFromItsReleaseArchive(t *testing.T) {
	name := "etcd-v3.5.37-linux-" + runtime.GOARCH
	whole, partial := tarball(t, name+"/etcdctl", name+"/etcd"), tarball(t, name+"/etcdctl")
	sums := func(data []byte, name string) []byte {
		return fmt.Appendf(nil, "00  etcd-v3.5.37-darwin-arm64.zip\n%x  %s.tar.gz\n", sha256.Sum256(data), name)
	}
	for problem, files := range map[string][2][]byte{
		"":                         {whole, sums(whole, name)},
		"its SHA-256 is":           {partial, sums(whole, name)},
		"no checksum is published": {whole, sums(whole, "other")},
		"it has no " + name:        {partial, sums(partial, name)},
	} {
		server := httptest.NewServer(http.FileServerFS(fstest.MapFS{"v3.5.37/" + name + ".tar.gz": {Data: files[0]}, "v3.5.37/SHA256SUMS": {Data: files[1]}}))
		c := cache{etcdBundle, t.TempDir()}
		dir, err := c.get(t.Context(), config.Version{Major: 3, Minor: 5, Patch: 37}, releaseSite{server.URL, time.Minute}.fetchEtcd, nil)
		server.Close()
		if problem != "" {
			assert.ErrorContains(t, err, problem)
			assert.Empty(t, versionsUnder(c.root, c.programs))
			continue
		}
		require.NoError(t, err)
		program, err := os.ReadFile(filepath.Join(dir, "etcd"))
		require.NoError(t, err)
		assert.Equal(t, name+"/etcd", string(program))
	}
}

func TestASuppliedDirectoryThatLacksEtcdIsNamed(t *testing.T) {
	t.Setenv(Env, t.TempDir())
	_, err := Path(t.Context(), config.Version{Major: 3, Minor: 5, Patch: 37}, "etcd", nil)
	assert.ErrorContains(t, err, "SKEG_BINARIES does not hold etcd 3.5.37")
}
