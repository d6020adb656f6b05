//go:build long

package e2e

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"filippo.io/age"
	"github.com/minio/minio-go/v7"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/skeg-project/skeg/internal/etcd/backup"
	"github.com/skeg-project/skeg/internal/etcd/snapshot"
	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/internal/testing/etcdtest"
	"github.com/skeg-project/skeg/internal/testing/s3test"
)

// vault is a real S3 server, and an identity for the backups in it.
type vault struct {
	*s3test.Server
	recipient, identityFile string
}

const (
	vaultPrefix = "prod/"
	vaultURL    = "s3://" + s3test.Bucket + "/prod"
)

func newVault(t *testing.T) vault {
	v := vault{Server: s3test.Start(t)}
	v.recipient, v.identityFile = newIdentity(t)
	return v
}

func newIdentity(t *testing.T) (recipient, file string) {
	identity, err := age.GenerateX25519Identity()
	require.NoError(t, err)
	file = filepath.Join(t.TempDir(), "backup.key")
	require.NoError(t, os.WriteFile(file, fmt.Appendf(nil, "# public key: %s\n%s\n", identity.Recipient(), identity), 0o600))
	return identity.Recipient().String(), file
}

func (v vault) options(endpoint string) backup.Options {
	return backup.Options{
		IdentityFiles: []string{v.identityFile},
		S3:            backup.S3Options{Endpoint: endpoint, AccessKeyID: v.AccessKeyID, SecretAccessKey: v.SecretAccessKey},
	}
}

// keys lists every object, whether it is a backup or not.
func (v vault) keys(t *testing.T) (keys []string) {
	for object := range v.Client.ListObjectsIter(t.Context(), s3test.Bucket, minio.ListObjectsOptions{Recursive: true}) {
		require.NoError(t, object.Err)
		keys = append(keys, object.Key)
	}
	return keys
}

func (v vault) unfinished(t *testing.T) (keys []string) {
	for upload := range v.Client.ListIncompleteUploads(t.Context(), s3test.Bucket, "", true) {
		require.NoError(t, upload.Err)
		keys = append(keys, upload.Key)
	}
	return keys
}

// largeArchive is a snapshot that takes more than one part to upload.
func largeArchive(t *testing.T) []byte {
	client, value := etcdtest.Start(t), make([]byte, 1<<20)
	for i := range 20 {
		_, _ = rand.Read(value) // never fails
		_, err := client.Put(t.Context(), fmt.Sprint(i), string(value))
		require.NoError(t, err)
	}
	roots, err := pki.NewRoots(time.Now())
	require.NoError(t, err)
	var archive bytes.Buffer
	require.NoError(t, snapshot.Write(t.Context(), &archive, client, snapshot.Info{Cluster: "prod", ClusterID: "c0ffee", Roots: roots}, t.TempDir()))
	return archive.Bytes()
}

// cutAfterFirstPart returns an endpoint that leads to the server, until the second part of an upload is sent. From then on it
// drops every connection, so the client cannot abort its upload either.
func (v vault) cutAfterFirstPart(t *testing.T) string {
	target, err := url.Parse(v.Endpoint)
	require.NoError(t, err)
	forward := httputil.NewSingleHostReverseProxy(target)
	var cut atomic.Bool
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Get("partNumber") == "2" {
			cut.Store(true)
		}
		if cut.Load() {
			panic(http.ErrAbortHandler)
		}
		forward.ServeHTTP(w, r)
	}))
	t.Cleanup(proxy.Close)
	return proxy.URL
}

func TestLongUploadsToS3(t *testing.T) {
	v, archive := newVault(t), largeArchive(t)
	origin, began := backup.Origin{Cluster: "prod", ClusterID: "c0ffee", Epoch: 1}, time.Now().UTC()
	uploader := func(endpoint string) backup.Uploader {
		store, err := v.options(endpoint).Store(vaultURL)
		require.NoError(t, err)
		return backup.Uploader{Store: store, Origin: origin, Recipients: []string{v.recipient}, Keep: 2}
	}
	direct := uploader(v.Endpoint)
	upload := func(t *testing.T) string {
		entry, err := direct.Upload(t.Context(), bytes.NewReader(archive), time.Now())
		require.NoError(t, err)
		require.NoError(t, direct.Prune(t.Context(), entry))
		return vaultPrefix + entry.Name()
	}
	assertNewest := func(t *testing.T, key string) {
		opened, err := backup.Open(t.Context(), vaultURL, v.options(v.Endpoint))
		require.NoError(t, err)
		defer opened.Close()
		assert.Equal(t, "s3://"+s3test.Bucket+"/"+key, opened.String())
		r, err := opened.Open()
		require.NoError(t, err)
		got, err := io.ReadAll(r)
		require.NoError(t, err)
		assert.True(t, bytes.Equal(archive, got), "the backup is not the archive that was uploaded")
	}
	good := upload(t)

	t.Run("an archive that ends early is no backup", func(t *testing.T) {
		_, err := direct.Upload(t.Context(), bytes.NewReader(archive[:len(archive)-1<<20]), time.Now())
		require.ErrorContains(t, err, "truncated")
		assert.Equal(t, []string{good}, v.keys(t))
		assert.Empty(t, v.unfinished(t))
	})
	t.Run("a cut upload is no backup, and the next one deletes its parts", func(t *testing.T) {
		_, err := uploader(v.cutAfterFirstPart(t)).Upload(t.Context(), bytes.NewReader(archive), time.Now())
		require.Error(t, err)
		require.Len(t, v.unfinished(t), 1)
		assert.Equal(t, []string{good}, v.keys(t))
		assertNewest(t, good)

		others := vaultPrefix + backup.Entry{Origin: backup.Origin{Cluster: "prod", ClusterID: "decade", Epoch: 1}, Taken: began}.Name()
		_, err = v.Client.NewMultipartUpload(t.Context(), s3test.Bucket, others, minio.PutObjectOptions{})
		require.NoError(t, err)
		good = upload(t)
		assert.Equal(t, []string{others}, v.unfinished(t))
	})
	t.Run("listing and retention go beyond the first 1,000 objects", func(t *testing.T) {
		var foreign []string
		put := func(key string) {
			_, err := v.Client.Client.PutObject(t.Context(), s3test.Bucket, key, strings.NewReader("x"), 1, minio.PutObjectOptions{})
			require.NoError(t, err)
		}
		for i := range 1100 { // these sort before every backup
			foreign = append(foreign, fmt.Sprintf("%sa-%04d", vaultPrefix, i))
		}
		old := backup.Entry{Origin: origin, Taken: began.Add(-time.Hour), Encrypted: true}.Name()
		foreign = append(foreign, vaultPrefix+"below/"+old, "production/"+old, old)
		for _, key := range append([]string{vaultPrefix + old}, foreign...) {
			put(key)
		}
		assertNewest(t, good)
		previous := good
		good = upload(t)
		assert.ElementsMatch(t, append(foreign, previous, good), v.keys(t))
	})
	t.Run("a full bucket loses no backup", func(t *testing.T) {
		before := v.keys(t)
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
		defer cancel()
		// The server learns a bucket's size from heartbeats, so the quota takes a while to apply.
		for refused := false; !refused; time.Sleep(time.Second) {
			require.NoError(t, v.SetQuota(ctx, 1))
			_, err := v.Client.Client.PutObject(ctx, s3test.Bucket, before[0], strings.NewReader("x"), 1, minio.PutObjectOptions{})
			refused = err != nil
		}
		_, err := direct.Upload(ctx, bytes.NewReader(archive), time.Now())
		t.Log(err)
		assert.ErrorContains(t, err, "the bucket is full")
		assert.Equal(t, before, v.keys(t))
		assertNewest(t, good)
	})
}

func TestLongAClusterComesBackFromS3AndAnIdentity(t *testing.T) {
	v := newVault(t)
	c := up(t, 3, header+brisk+"metrics: {port: "+metricsPort+"}\n")
	c.kubectl("create", "secret", "generic", "before", "--from-literal", "key=hunter2")
	job := c.write("job.skegconfig", c.ctl("credentials", "--role", "backup"))
	fetched := filepath.Join(t.TempDir(), "fetched.age")
	assert.Contains(t, c.refused(1, "etcd", "snapshot", fetched, "--skegconfig", job), "no recipient")
	setKey := func(c cluster, secret string) {
		c.ctl("patch", "-p", fmt.Sprintf(
			"{etcd: {snapshots: {every: 2s, encryptTo: [%s], upload: {url: %q, endpoint: %q, keep: 2, accessKeyID: %s, secretAccessKey: {fromFile: %q}}}}}",
			v.recipient, vaultURL, v.Endpoint, v.AccessKeyID, c.write(secret[:5]+".txt", secret+"\r\n")))
	}
	awaitUploads := func(c cluster, count int) {
		seen := v.keys(c.t)
		c.eventually(func() bool {
			for _, key := range v.keys(c.t) {
				if !slices.Contains(seen, key) {
					seen, count = append(seen, key), count-1
				}
			}
			return count <= 0
		}, "more uploads")
	}
	nodes := []string{"n1", "n2", "n3"}
	awaitFailing := func(c cluster, failing bool) {
		for _, node := range nodes {
			c.eventually(func() bool {
				metric, served := c.scrape(node)["skeg_backup_failing"]
				warned := strings.Contains(c.try("health", "-e", c.address(node)).output(), "SignatureDoesNotMatch")
				return served && (metric == 1) == failing && warned == failing
			}, "%s saying that failing is %t", node, failing)
		}
	}

	c.step("a wrong key shows on every node, until it is corrected", func(t *testing.T, c cluster) {
		setKey(c, "wrong-0123456789")
		awaitFailing(c, true)
		setKey(c, v.SecretAccessKey)
		awaitFailing(c, false)
		awaitUploads(c, 3)
		c.eventually(func() bool { return len(v.keys(t)) == 2 }, "two backups being kept")
	})
	c.step("the backup role fetches an encrypted snapshot, and nothing else", func(t *testing.T, c cluster) {
		c.ctl("etcd", "snapshot", fetched, "--skegconfig", job, "-e", c.address("n1"), "-n", "n2")
		opened, err := backup.Open(t.Context(), fetched, backup.Options{IdentityFiles: []string{v.identityFile}})
		require.NoError(t, err)
		defer opened.Close()
		assert.True(t, opened.Encrypted)
		assert.Contains(t, c.refused(1, "etcd", "snapshot", fetched, "--encrypt=false", "--skegconfig", job), "role backup")
		assert.Contains(t, c.refused(1, "health", "--skegconfig", job), "role backup")
	})
	c.step("another node takes over from one that stops", func(t *testing.T, c cluster) {
		holder := slices.IndexFunc(nodes, func(node string) bool { return c.scrape(node)[`skeg_lock_held{lock="backups"}`] == 1 })
		require.GreaterOrEqual(t, holder, 0)
		c.end(c.daemonPID(nodes[holder]), syscall.SIGKILL)
		awaitUploads(c, 2)
		for _, node := range nodes {
			log, err := os.ReadFile(filepath.Join(c.stateDir(node), "skegd.log"))
			require.NoError(t, err)
			assert.NotContains(t, string(log), v.SecretAccessKey)
		}
	})
	c.step("every machine is lost, and the cluster comes back", func(t *testing.T, c cluster) {
		kubeconfig, err := os.ReadFile(filepath.Join(c.dir, "kubeconfig"))
		require.NoError(t, err)
		c.ctl("local", "down", "--dir", c.dir, "--destroy")
		originals := v.keys(t)
		t.Setenv("AWS_ACCESS_KEY_ID", v.AccessKeyID)
		t.Setenv("AWS_SECRET_ACCESS_KEY", v.SecretAccessKey)
		assert.Contains(t, c.ctl("etcd", "backups", vaultURL, "--s3-endpoint", v.Endpoint), originals[0])

		node := c.write("node.yaml", fmt.Sprintf("{apiVersion: skeg.dev/v1, kind: Node, name: n9, address: %[1]s, balancer: {address: %[1]s}, executor: process}", c.address("n9")))
		assert.Contains(t, c.skegd(0, "init", "--state-dir", filepath.Join(t.TempDir(), "n9"), "-f", node,
			"--from-snapshot", vaultURL, "--s3-endpoint", v.Endpoint, "--identity", v.identityFile), "will upload its scheduled snapshots")

		restore := []string{"local", "up", "--dir", c.dir, "--subnet", c.subnet, "--from-snapshot", vaultURL, "--s3-endpoint", v.Endpoint, "--identity"}
		_, wrong := newIdentity(t)
		assert.Contains(t, c.refused(2, append(restore, wrong)...), "not encrypted to this identity")
		assert.NoDirExists(t, c.stateDir("n1"))
		c.ctl(append(restore, v.identityFile)...)
		assert.Equal(t, "aHVudGVyMg==", c.kubectl("--kubeconfig", c.write("old-kubeconfig", string(kubeconfig)),
			"get", "secret", "before", "-o", "jsonpath={.data.key}"))

		awaitUploads(c, 3)
		assert.Subset(t, v.keys(t), originals, "the restored cluster has deleted a backup of the original")
	})
	c.step("a running cluster is restored from the bucket", func(t *testing.T, c cluster) {
		t.Setenv("AWS_ACCESS_KEY_ID", v.AccessKeyID)
		t.Setenv("AWS_SECRET_ACCESS_KEY", v.SecretAccessKey)
		assert.Contains(t, c.refused(2, "etcd", "restore", vaultURL+"-typo", "--s3-endpoint", v.Endpoint), "holds no backup")
		original := "s3://" + s3test.Bucket + "/" + v.keys(t)[0]
		c.kubectl("delete", "secret", "before")
		c.ctl("etcd", "restore", original, "--s3-endpoint", v.Endpoint, "--identity", v.identityFile)
		c.kubectl("get", "secret", "before")
	})
}
