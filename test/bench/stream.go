package main

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"net/http"
	"os"
	"strings"
	"time"

	"filippo.io/age"
	"github.com/minio/minio-go/v7"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/types"

	stored "github.com/skeg-project/skeg/internal/etcd/registry"
	"github.com/skeg-project/skeg/internal/testing/s3test"
)

const (
	blobBytes           = 1_000_000
	fewBlobs, manyBlobs = 100, 1000
	blobPrefix          = "/registry/example.com/blobs/"
	definitionsPath     = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
	// blobDefinition stores v2. The benchmark's objects are in v1, so a rewrite has to write each of them.
	blobDefinition = `{"metadata": {"name": "blobs.example.com"}, "spec": {"group": "example.com", "scope": "Cluster",
		"names": {"plural": "blobs", "kind": "Blob"}, "versions": [{"name": "v1", "storage": false, ` + blobVersion + `}, {"name": "v2", "storage": true, ` + blobVersion + `}]}}`
	blobVersion = `"served": true, "schema": {"openAPIV3Schema": {"type": "object", "properties": {"data": {"type": "string"}}}}`
	// definitionSettles outlasts the time for which a rewrite waits after a change of a CRD.
	definitionSettles = 5 * time.Second
)

// streamed is what one size of data cost.
type streamed struct {
	snapshot, upload, rewrite time.Duration
	peakMemory                int
}

func benchStream(ctx context.Context, o *options) (table, error) {
	var few, many streamed
	if err := o.withCluster(ctx, 1, "", func(c *cluster) error { return c.stream(ctx, fewBlobs, &few) }); err != nil {
		return table{}, err
	}
	if err := o.withCluster(ctx, 1, "", func(c *cluster) error { return c.stream(ctx, manyBlobs, &many) }); err != nil {
		return table{}, err
	}
	return table{
		rows: []row{
			within("A snapshot, against 100 MB", many.snapshot, few.snapshot, 12),
			within("A snapshot that is encrypted and uploaded to S3, against 100 MB", many.upload, few.upload, 12),
			within("A rewrite of every object, against 100 MB", many.rewrite, few.rewrite, 12),
			atMost("Peak memory of skegd", max(few.peakMemory, many.peakMemory), 300*mebibyte, showMemory),
		},
		note: "One run on a new node for each size. The objects are custom resources with 1 MB of random text each, in a version that is not their storage version.",
	}, nil
}

func (c *cluster) stream(ctx context.Context, blobs int, result *streamed) error {
	n := c.first()
	etcd, err := n.etcd()
	if err != nil {
		return err
	}
	defer etcd.Close()
	log.Printf("storing %d MB", blobs)
	if err := n.defineBlobs(ctx); err != nil {
		return err
	}
	defined := time.Now()
	if err := putBlobs(ctx, etcd, blobs); err != nil {
		return err
	}
	if err := c.settle(ctx, n); err != nil {
		return err
	}

	began := time.Now()
	err = c.skegctl(ctx, "etcd", "snapshot", c.path("snapshot"))
	if result.snapshot = time.Since(began); err != nil {
		return err
	}
	if result.upload, err = c.timeUpload(ctx, blobs); err != nil {
		return err
	}

	// The rewrite comes last, because it doubles the size of the database.
	if err := sleep(ctx, time.Until(defined.Add(definitionSettles))); err != nil {
		return err
	}
	began = time.Now()
	err = c.skegctl(ctx, "rollout", "rewrite")
	if result.rewrite = time.Since(began); err != nil {
		return err
	}
	daemon, err := n.daemon()
	if err != nil {
		return err
	}
	status, err := daemon.NewStatus()
	result.peakMemory = int(status.VmHWM)
	return errors.Join(err, checkRewritten(ctx, etcd, blobs))
}

// defineBlobs creates the CRD as it would be after its storage version had changed.
func (n node) defineBlobs(ctx context.Context) error {
	connection := n.kubernetes()
	client, err := newHTTPClient(connection)
	if err != nil {
		return err
	}
	defer client.CloseIdleConnections()
	call := func(method, path, contentType, body string) error {
		request, err := http.NewRequestWithContext(ctx, method, connection.Host+definitionsPath+path, strings.NewReader(body))
		if err == nil {
			request.Header.Set("Content-Type", contentType)
			_, err = send(client, request)
		}
		return err
	}
	if err := call(http.MethodPost, "", "application/json", blobDefinition); err != nil {
		return err
	}
	return call(http.MethodPatch, "/blobs.example.com/status", string(types.MergePatchType), `{"status": {"storedVersions": ["v1", "v2"]}}`)
}

// putBlobs writes to etcd itself, which takes a fraction of the time that the API server would.
func putBlobs(ctx context.Context, etcd *clientv3.Client, count int) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(4)
	random := rand.NewChaCha8([32]byte{})
	for i := range count {
		data := make([]byte, base64.StdEncoding.DecodedLen(blobBytes))
		_, _ = random.Read(data) // it never fails
		group.Go(func() error {
			_, err := etcd.Put(ctx, fmt.Sprintf("%sb%04d", blobPrefix, i), fmt.Sprintf(
				`{"apiVersion":"example.com/v1","kind":"Blob","metadata":{"name":"b%04[1]d","uid":"%[1]d","generation":1,"creationTimestamp":"2026-01-01T00:00:00Z"},"data":"%s"}`,
				i, base64.StdEncoding.EncodeToString(data)))
			return err
		})
	}
	return group.Wait()
}

// timeUpload turns uploads on, which sends a new snapshot at once, and waits until the bucket has it.
func (c *cluster) timeUpload(ctx context.Context, blobs int) (time.Duration, error) {
	identity, err := age.GenerateX25519Identity()
	if err = errors.Join(err, os.Mkdir(c.path("s3"), 0o700)); err != nil {
		return 0, err
	}
	server, err := s3test.Launch(ctx, c.path("s3"))
	if err != nil {
		return 0, err
	}
	defer server.Stop()
	began := time.Now()
	if err := c.skegctl(ctx, "patch", "-p", fmt.Sprintf(
		`{etcd: {snapshots: {encryptTo: [%s], upload: {url: "s3://%s", endpoint: %q, accessKeyID: %q, secretAccessKey: %q}}}}`,
		identity.Recipient(), s3test.Bucket, server.Endpoint, server.AccessKeyID, server.SecretAccessKey)); err != nil {
		return 0, err
	}
	var took time.Duration
	if err := until(ctx, func(ctx context.Context) error {
		for object := range server.Client.ListObjectsIter(ctx, s3test.Bucket, minio.ListObjectsOptions{Recursive: true}) {
			if object.Size > int64(blobs)*blobBytes/2 { // random text cannot be compressed to half its size
				took = time.Since(began)
				return nil
			}
		}
		return errors.Join(errors.New("the bucket has no backup"), sleep(ctx, 4*pollInterval))
	}); err != nil {
		return 0, err
	}
	// Otherwise the daemon could try the stopped server again during the rewrite.
	return took, c.skegctl(ctx, "patch", "-p", "{etcd: {snapshots: {upload: null}}}")
}

func checkRewritten(ctx context.Context, etcd *clientv3.Client, want int) error {
	rewritten := 0
	err := stored.Scan(ctx, etcd, blobPrefix, clientv3.GetPrefixRangeEnd(blobPrefix), func(page []stored.Object) error {
		for _, object := range page {
			if object.APIVersion == "example.com/v2" && object.Size > blobBytes {
				rewritten++
			}
		}
		return nil
	})
	if err == nil && rewritten != want {
		err = fmt.Errorf("etcd has %d of %d objects in the new version", rewritten, want)
	}
	return err
}
