package backup

import (
	"bytes"
	"context"
	"encoding/pem"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"
	"time"

	"filippo.io/age"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/skeg-project/skeg/internal/etcd/snapshot"
	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/internal/testing/etcdtest"
	"github.com/skeg-project/skeg/internal/testing/golden"
)

var (
	prod  = Origin{Cluster: "prod", ClusterID: "c0ffee", Epoch: 1}
	start = time.Date(2030, 1, 2, 3, 4, 5, 678_000_000, time.UTC)
)

func hour(n int) time.Time { return start.Add(time.Duration(n) * time.Hour) }

// fixture is a real archive, and an uploader to a directory.
type fixture struct {
	Uploader
	dir      string
	archive  []byte
	identity *age.X25519Identity
	options  Options
}

func newFixture(t *testing.T) *fixture {
	roots, err := pki.NewRoots(start)
	require.NoError(t, err)
	var archive bytes.Buffer
	require.NoError(t, snapshot.Write(t.Context(), &archive, etcdtest.Start(t), snapshot.Info{Cluster: "prod", ClusterID: "c0ffee", Roots: roots}, t.TempDir()))
	f := &fixture{dir: t.TempDir(), archive: archive.Bytes(), identity: newIdentity(t)}
	f.Uploader = Uploader{Store: directory(f.dir), Origin: prod, Keep: 2, Recipients: []string{newIdentity(t).Recipient().String(), f.identity.Recipient().String()}}
	f.options.IdentityFiles = []string{writeFile(t, f.identity.String())}
	return f
}

func newIdentity(t *testing.T) *age.X25519Identity {
	identity, err := age.GenerateX25519Identity()
	require.NoError(t, err)
	return identity
}

func writeFile(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func (f *fixture) upload(t *testing.T, taken time.Time) Entry {
	entry, err := f.Upload(t.Context(), bytes.NewReader(f.archive), taken)
	require.NoError(t, err)
	require.NoError(t, f.Prune(t.Context(), entry))
	return entry
}

func (f *fixture) read(t *testing.T, entry Entry) []byte {
	data, err := os.ReadFile(filepath.Join(f.dir, entry.Name()))
	require.NoError(t, err)
	return data
}

func (f *fixture) assertOpens(t *testing.T, location string, o Options) *Backup {
	opened, err := Open(t.Context(), location, o)
	require.NoError(t, err)
	t.Cleanup(opened.Close)
	for range 2 {
		r, err := opened.Open()
		require.NoError(t, err)
		got, err := io.ReadAll(r)
		require.NoError(t, err)
		assert.True(t, bytes.Equal(f.archive, got), "%s is not the archive that was uploaded", location)
	}
	return opened
}

func names(t *testing.T, dir string) []string {
	found, err := fs.Glob(os.DirFS(dir), "*")
	require.NoError(t, err)
	return found
}

func assertInputError(t *testing.T, err error, want string) {
	t.Helper()
	assert.ErrorContains(t, err, want)
	assert.ErrorAs(t, err, new(InputError))
}

func TestReleasedFormatsAreUnchanged(t *testing.T) {
	var facts golden.Facts
	facts.Value("name", Entry{Origin: prod, Taken: start, Encrypted: true}.Name())
	facts.Check(t)
}

func TestANameHoldsItsEntry(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pieces := []string{"a", "-", ".", "_", "1", ".tar", ".age", "-20300102T030405.678Z-"}
	for range 2000 {
		want := Entry{Origin: Origin{"c", "c0ffee", random.Int64()}, Taken: time.UnixMilli(random.Int64N(1 << 43)).UTC(), Encrypted: random.IntN(2) == 0}
		for range random.IntN(6) {
			want.Cluster += pieces[random.IntN(len(pieces))]
		}
		got, ok := parseName(want.Name())
		require.True(t, ok, want.Name())
		require.Equal(t, want, got)
	}
}

func TestRetentionDeletesOnlyTheOriginsOwnBackups(t *testing.T) {
	f := newFixture(t)
	old := Entry{Origin: prod, Taken: hour(-1), Encrypted: true}.Name()
	foreign := []string{"notes.txt", old + ".keep", "copy of " + old, "." + old, strings.Replace(old, ".1.tar", ".01.tar", 1)}
	for _, other := range []Origin{{"prod", "decade", 1}, {"prod", "c0ffee", start.Unix()}, {"saved-prod", "c0ffee", 1}} {
		name := Entry{Origin: other, Taken: hour(-1), Encrypted: true}.Name()
		foreign = append(foreign, name, "."+name+"123")
	}
	for _, name := range append([]string{old, "." + old + "123"}, foreign...) {
		require.NoError(t, os.WriteFile(filepath.Join(f.dir, name), []byte("x"), 0o600))
	}
	f.upload(t, hour(1))
	second, third := f.upload(t, hour(2)), f.upload(t, hour(3))
	assert.ElementsMatch(t, append(foreign, second.Name(), third.Name()), names(t, f.dir))

	afterClockReset := f.upload(t, hour(0))
	assert.ElementsMatch(t, append(foreign, afterClockReset.Name(), third.Name()), names(t, f.dir))
}

func TestAnUploadThatFailsLeavesTheStoreAsItWas(t *testing.T) {
	f := newFixture(t)
	f.Keep = 1
	good := f.upload(t, hour(0))
	damaged := bytes.Clone(f.archive)
	damaged[len(damaged)/2]++
	for name, archive := range map[string]io.Reader{
		"truncated":  bytes.NewReader(f.archive[:len(f.archive)-1]),
		"damaged":    bytes.NewReader(damaged),
		"unreadable": io.MultiReader(bytes.NewReader(f.archive[:2000]), iotest.ErrReader(io.ErrUnexpectedEOF)),
	} {
		_, err := f.Upload(t.Context(), archive, hour(1))
		assert.Error(t, err, name)
	}
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := f.Upload(cancelled, bytes.NewReader(f.archive), hour(1))
	assert.ErrorIs(t, err, context.Canceled)
	assert.ErrorIs(t, f.Store.put(t.Context(), "a", iotest.ErrReader(syscall.ENOSPC)), ErrFull)
	assert.ErrorContains(t, f.Prune(t.Context(), Entry{Origin: prod, Taken: hour(1)}), "is not listed")

	f.Recipients = nil
	_, err = f.Upload(t.Context(), bytes.NewReader(f.archive), hour(1))
	assert.ErrorContains(t, err, "encryptTo", "without recipients, nothing may be sent in clear")
	assert.Equal(t, []string{good.Name()}, names(t, f.dir))

	f.Unencrypted, f.Store = true, directory(filepath.Join(f.dir, "unmounted"))
	_, err = f.Upload(t.Context(), bytes.NewReader(f.archive), hour(1))
	assert.ErrorContains(t, err, "does not exist: create or mount it")
}

func TestOpen(t *testing.T) {
	f := newFixture(t)
	f.upload(t, hour(0))
	entry := f.upload(t, hour(1))
	path, encrypted := filepath.Join(f.dir, entry.Name()), f.read(t, entry)
	assert.NotContains(t, string(encrypted), "PRIVATE KEY")
	assert.EqualValues(t, len(encrypted), entry.Size)

	t.Run("a directory stands for its newest backup", func(t *testing.T) {
		opened := f.assertOpens(t, "file://"+f.dir, f.options)
		assert.Equal(t, "file://"+path, opened.String())
		assert.True(t, opened.Encrypted)
		_, err := Open(t.Context(), t.TempDir(), f.options)
		assertInputError(t, err, "holds no backup")
	})
	t.Run("a clear archive needs no identity", func(t *testing.T) {
		assert.False(t, f.assertOpens(t, writeFile(t, string(f.archive)), Options{}).Encrypted)
	})
	t.Run("an identity may have a BOM and CRLF, and be one of several", func(t *testing.T) {
		saved := fmt.Sprintf("\ufeff# created: 2030\r\n# public key: %s\r\n%s \r\n\r\n", f.identity.Recipient(), f.identity)
		f.assertOpens(t, path, Options{IdentityFiles: []string{writeFile(t, newIdentity(t).String()), writeFile(t, saved)}})
	})
	t.Run("a wrong identity is explained and never quoted", func(t *testing.T) {
		for text, want := range map[string]string{
			newIdentity(t).String():                   "not encrypted to this identity",
			"#\n" + f.identity.Recipient().String():   "file:2: this is a recipient",
			f.identity.String()[:60]:                  "file:1: not an identity",
			"# nothing\n":                             "holds no identity",
			"-----BEGIN AGE ENCRYPTED FILE-----\nabc": "itself encrypted",
		} {
			_, err := Open(t.Context(), path, Options{IdentityFiles: []string{writeFile(t, text)}})
			assertInputError(t, err, want)
			assert.NotContains(t, fmt.Sprint(err), f.identity.String()[16:40])
		}
		_, err := Open(t.Context(), path, Options{})
		assertInputError(t, err, "it is encrypted: give --identity")
	})
	t.Run("any cut or changed byte is refused", func(t *testing.T) {
		random := rand.New(rand.NewPCG(3, 4))
		for range 40 {
			at, changed := random.IntN(len(encrypted))>>random.IntN(8), bytes.Clone(encrypted)
			changed[at] ^= 0x10
			for _, data := range [][]byte{encrypted[:at], changed} {
				_, err := Open(t.Context(), writeFile(t, string(data)), f.options)
				assert.ErrorAs(t, err, new(InputError), "byte %d", at)
			}
		}
	})
	t.Run("a flag that does not apply is refused", func(t *testing.T) {
		_, err := Open(t.Context(), path, Options{S3: S3Options{Region: "a"}})
		assertInputError(t, err, "only to an s3:// URL")
	})
	t.Run("a download is never on disk in clear", func(t *testing.T) { f.testDownload(t, encrypted) })
}

func (f *fixture) testDownload(t *testing.T, encrypted []byte) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Length", fmt.Sprint(len(encrypted)))
		switch r.URL.Path {
		case "/whole":
			_, _ = w.Write(encrypted)
		case "/cut":
			_, _ = w.Write(encrypted[:len(encrypted)/2])
		default:
			w.WriteHeader(http.StatusNotFound)
		}
	}))
	defer server.Close()
	_, err := Open(t.Context(), server.URL+"/whole?signature=secret", f.options)
	require.ErrorContains(t, err, "certificate")
	assert.NotContains(t, err.Error(), "secret")

	o, temporary := f.options, t.TempDir()
	o.CAFile = writeFile(t, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	t.Setenv("TMPDIR", temporary)
	opened := f.assertOpens(t, server.URL+"/whole", o)
	assert.Empty(t, names(t, temporary))
	spooled, err := io.ReadAll(io.NewSectionReader(opened.file, 0, 1<<30))
	require.NoError(t, err)
	assert.NotContains(t, string(spooled), "PRIVATE KEY")

	_, err = Open(t.Context(), server.URL+"/cut", o)
	assert.ErrorIs(t, err, io.ErrUnexpectedEOF)
	assert.NotErrorAs(t, err, new(InputError), "a broken connection is not the backup's fault")
	_, err = Open(t.Context(), server.URL+"/missing", o)
	assertInputError(t, err, "404")
}

func TestTheNewestBackupIsChosenOnlyIfItIsClearWhoseIsMeant(t *testing.T) {
	restored, other := Origin{"prod", "c0ffee", hour(1).Unix()}, Origin{"prod", "decade", 1}
	for name, test := range map[string]struct {
		origins []Origin // of the backups at hours 0, 2, 4 and so on
		want    int
	}{
		"one cluster":                  {[]Origin{prod, prod}, 1},
		"restored after a loss":        {[]Origin{prod, restored, restored}, 1},
		"a drill's copy that has gone": {[]Origin{prod, restored, prod}, 1},
		"a drill's copy that runs on":  {[]Origin{prod, prod, prod, restored}, 2},
		"two clusters of one name":     {[]Origin{other, other, prod}, 2},
	} {
		var entries []Entry
		for i, origin := range test.origins {
			entries = append(entries, Entry{Origin: origin, Taken: hour(2 * i)})
		}
		candidates := newest(entries)
		assert.Len(t, candidates, test.want, name)
		assert.Equal(t, entries[len(entries)-1], candidates[0], name)
	}
}

func TestWithoutCredentialsNoClientIsMade(t *testing.T) {
	t.Setenv("AWS_ACCESS_KEY_ID", "")
	_, err := Options{S3: S3Options{Endpoint: "http://127.0.0.1:1"}}.Store("s3://bucket/prefix")
	assertInputError(t, err, "no S3 credentials")
}

func TestAnS3ServerIsReachedWithTheGivenCAAndRegionAndItsQuotaIsRecognised(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.Regexp(t, `Credential=key/\d+/moon-1/s3/`, r.Header.Get("Authorization"))
		w.WriteHeader(http.StatusForbidden)
		_, _ = io.WriteString(w, "<Error><Code>QuotaExceeded</Code></Error>")
	}))
	defer server.Close()
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	store, err := newBucket("bucket", "", S3Options{Endpoint: server.URL, Region: "moon-1", CA: string(ca), AccessKeyID: "key", SecretAccessKey: "secret"})
	require.NoError(t, err)
	assert.ErrorIs(t, store.put(t.Context(), "a", strings.NewReader("a")), ErrFull)
}
