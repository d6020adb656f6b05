package backup

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/skeg-project/skeg/internal/model/backupurl"
	"github.com/skeg-project/skeg/internal/pkg/textfile"
)

const (
	// partSize is the memory that an upload takes. S3 allows 10,000 parts.
	partSize = 16 << 20
	// attempts is how often a request is sent before it counts as failed.
	attempts  = 4
	maxCASize = 1 << 20
)

// S3Options say how to reach a bucket. Fields that are empty are taken from the AWS_* variables of the environment.
type S3Options struct {
	// Endpoint is the server's URL. The default is Amazon's.
	Endpoint string
	Region   string
	// CA holds PEM certificates that replace the system's.
	CA                           string
	AccessKeyID, SecretAccessKey string
	// InstanceRole asks the cloud's metadata service for credentials.
	InstanceRole bool
}

// bucket is a Store in S3.
type bucket struct {
	client *minio.Core
	name   string
	// prefix is empty, or ends with a slash.
	prefix string
}

func newBucket(name, prefix string, o S3Options) (*bucket, error) {
	endpoint, err := backupurl.ParseEndpoint(cmp.Or(o.Endpoint, os.Getenv("AWS_ENDPOINT_URL_S3"), os.Getenv("AWS_ENDPOINT_URL"), "https://s3.amazonaws.com"))
	if err != nil {
		return nil, inputErrorf("the S3 endpoint %w", err)
	}
	signer, err := o.credentials()
	if err != nil {
		return nil, err
	}
	if path := os.Getenv("AWS_CA_BUNDLE"); o.CA == "" && path != "" {
		if o.CA, err = readText(path, maxCASize); err != nil {
			return nil, fmt.Errorf("AWS_CA_BUNDLE: %w", err)
		}
	}
	transport, err := newTransport(o.CA)
	if err != nil {
		return nil, err
	}
	client, err := minio.NewCore(endpoint.Host, &minio.Options{
		Creds: signer, Secure: endpoint.Scheme == "https", Transport: transport, MaxRetries: attempts,
		Region: cmp.Or(o.Region, os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION")),
	})
	if err != nil {
		return nil, inputErrorf("the S3 endpoint: %w", err)
	}
	if prefix = strings.TrimSuffix(prefix, "/"); prefix != "" {
		prefix += "/"
	}
	return &bucket{client: client, name: name, prefix: prefix}, nil
}

// credentials uses exactly one source. The usual chain of sources would end at the metadata service without being asked to.
func (o S3Options) credentials() (*credentials.Credentials, error) {
	switch {
	case o.InstanceRole:
		return credentials.NewIAM(""), nil
	case o.AccessKeyID != "":
		return credentials.NewStaticV4(o.AccessKeyID, o.SecretAccessKey, ""), nil
	case os.Getenv("AWS_ACCESS_KEY_ID") != "" && os.Getenv("AWS_SECRET_ACCESS_KEY") != "":
		return credentials.NewEnvAWS(), nil
	default:
		return nil, inputErrorf("no S3 credentials were given, and the environment lacks AWS_ACCESS_KEY_ID or AWS_SECRET_ACCESS_KEY")
	}
}

func newTransport(ca string) (*http.Transport, error) {
	transport, err := minio.DefaultTransport(true)
	if err != nil || ca == "" {
		return transport, err
	}
	transport.TLSClientConfig = &tls.Config{RootCAs: x509.NewCertPool()}
	if !transport.TLSClientConfig.RootCAs.AppendCertsFromPEM([]byte(ca)) {
		return nil, inputErrorf("the CA file holds no PEM certificate")
	}
	return transport, nil
}

func readText(path string, limit int64) (string, error) {
	data, err := textfile.Read(path, limit)
	if err != nil {
		return "", InputError{err}
	}
	if data, err = textfile.Normalize(data); err != nil {
		return "", inputErrorf("%s: %w", path, err)
	}
	return string(data), nil
}

func (b *bucket) URL(name string) string { return "s3://" + b.name + "/" + b.prefix + name }

func (b *bucket) sizes(ctx context.Context) (map[string]int64, error) {
	sizes := map[string]int64{}
	for object := range b.client.ListObjectsIter(ctx, b.name, minio.ListObjectsOptions{Prefix: b.prefix}) {
		if object.Err != nil {
			return nil, explainS3(object.Err)
		}
		sizes[strings.TrimPrefix(object.Key, b.prefix)] = object.Size
	}
	return sizes, ctx.Err() // a cancelled listing ends early, without an error of its own
}

func (b *bucket) get(ctx context.Context, name string) (io.ReadCloser, error) {
	body, info, _, err := b.client.GetObject(ctx, b.name, b.prefix+name, minio.GetObjectOptions{})
	if err == nil && info.Size == 0 { // some servers answer so for a prefix
		return nil, errors.Join(inputErrorf("it is empty"), body.Close())
	}
	return body, explainS3(err)
}

func (b *bucket) put(ctx context.Context, name string, r io.Reader) error {
	_, err := b.client.Client.PutObject(ctx, b.name, b.prefix+name, r, -1, minio.PutObjectOptions{PartSize: partSize, SendContentMd5: true})
	if code := minio.ToErrorResponse(err).Code; code == minio.AccessDenied || code == minio.InternalError {
		return fmt.Errorf("%w (some servers give this answer when the bucket is full)", explainS3(err))
	}
	return explainS3(err)
}

func (b *bucket) remove(ctx context.Context, name string) error {
	return explainS3(b.client.RemoveObject(ctx, b.name, b.prefix+name, minio.RemoveObjectOptions{}))
}

func (b *bucket) discardUnfinished(ctx context.Context, match func(name string) bool) (err error) {
	for upload := range b.client.ListIncompleteUploads(ctx, b.name, b.prefix, true) {
		failure := upload.Err
		if name, inside := strings.CutPrefix(upload.Key, b.prefix); inside && match(name) {
			failure = b.client.AbortMultipartUpload(ctx, b.name, upload.Key, upload.UploadID)
		}
		err = cmp.Or(err, explainS3(failure)) // the channel must be read to its end
	}
	return err
}

// explainS3 adds the server's error code, which its message often lacks.
func explainS3(err error) error {
	response, answered := errors.AsType[minio.ErrorResponse](err)
	if !answered {
		return err
	}
	err = fmt.Errorf("%s: %w", response.Code, err)
	switch {
	// S3 itself has no quotas. These are the answers of MinIO and Ceph.
	case response.StatusCode == http.StatusInsufficientStorage, response.Code == "XMinioAdminBucketQuotaExceeded", response.Code == "QuotaExceeded":
		return fmt.Errorf("%w (%w)", ErrFull, err)
	case response.Code == minio.NoSuchBucket, response.Code == minio.NoSuchKey:
		return InputError{err}
	default:
		return err
	}
}
