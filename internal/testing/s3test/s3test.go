//go:build linux

// Package s3test runs a real S3 server, SeaweedFS, for tests and benchmarks.
//
// The server listens only on loopback, sends no telemetry, and keeps its data in the directory that it is given.
// Its program, weed, must be on PATH, where the Makefile puts it.
package s3test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/stretchr/testify/require"
)

// Bucket exists on every Server, and is empty at first.
const Bucket = "backups"

const startTimeout = 2 * time.Minute

// Server is a running S3 server.
type Server struct {
	// Endpoint is the server's http:// URL.
	Endpoint                     string
	AccessKeyID, SecretAccessKey string
	Client                       *minio.Core

	master  string
	process *exec.Cmd
	exited  chan struct{}
	// sockets are the files that the server makes in /tmp, whatever its flags say.
	sockets []string
}

// Start runs a server until the test ends.
func Start(t testing.TB) *Server {
	t.Helper()
	server, err := Launch(t.Context(), t.TempDir())
	require.NoError(t, err)
	t.Cleanup(server.Stop)
	return server
}

// Launch runs a server with its data in dir, and waits until it takes writes. The caller must call Stop.
func Launch(ctx context.Context, dir string) (*Server, error) {
	args := []string{
		"server", "-dir=" + dir, "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-master.peers=none",
		"-master.volumeSizeLimitMB=1024", "-volume.max=64", "-volume.minFreeSpace=64MiB", "-s3", "-s3.port.iceberg=0",
		"-s3.localSocket=" + filepath.Join(dir, "s3.sock"), "-filer.localSocket=" + filepath.Join(dir, "filer.sock"),
	}
	flags := []string{"s3.port", "master.port", "s3.port.grpc", "master.port.grpc", "volume.port", "volume.port.grpc", "filer.port", "filer.port.grpc"}
	ports, err := freePorts(len(flags))
	if err != nil {
		return nil, err
	}
	for i, flag := range flags {
		args = append(args, fmt.Sprintf("-%s=%d", flag, ports[i]))
	}
	address := fmt.Sprintf("127.0.0.1:%d", ports[0])
	s := &Server{
		Endpoint: "http://" + address, AccessKeyID: rand.Text(), SecretAccessKey: rand.Text(),
		master: fmt.Sprintf("127.0.0.1:%d.%d", ports[1], ports[3]), process: exec.Command("weed", args...), exited: make(chan struct{}),
	}
	for i, flag := range flags {
		if service, isGRPC := strings.CutSuffix(flag, ".port.grpc"); isGRPC {
			s.sockets = append(s.sockets, fmt.Sprintf("/tmp/seaweedfs-%s-grpc-%d.sock", service, ports[i]))
		}
	}
	if s.Client, err = minio.NewCore(address, &minio.Options{Creds: credentials.NewStaticV4(s.AccessKeyID, s.SecretAccessKey, ""), MaxRetries: 1}); err != nil {
		return nil, err
	}
	log, err := os.Create(filepath.Join(dir, "weed.log"))
	if err != nil {
		return nil, err
	}
	defer log.Close()
	s.process.Dir, s.process.Env, s.process.Stdout, s.process.Stderr = dir, append(s.Env(), "HOME="+dir), log, log
	s.process.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := s.process.Start(); err != nil {
		return nil, fmt.Errorf("start SeaweedFS, which make installs in .tools/bin: %w", err)
	}
	go func() {
		_ = s.process.Wait() // the log says why
		close(s.exited)
	}()
	if err := s.awaitWrites(ctx); err != nil {
		s.Stop()
		output, _ := os.ReadFile(log.Name())
		return nil, fmt.Errorf("SeaweedFS did not start: %w\n%s", err, output[max(0, len(output)-4096):])
	}
	return s, nil
}

func (s *Server) awaitWrites(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	for {
		_ = s.Client.MakeBucket(ctx, Bucket, minio.MakeBucketOptions{}) // it may exist from an earlier attempt
		_, err := s.Client.Client.PutObject(ctx, Bucket, "ready", strings.NewReader("ready"), 5, minio.PutObjectOptions{})
		if err == nil {
			return s.Client.RemoveObject(ctx, Bucket, "ready", minio.RemoveObjectOptions{})
		}
		select {
		case <-s.exited:
			return errors.New("it exited")
		case <-ctx.Done():
			return err
		case <-time.After(100 * time.Millisecond):
		}
	}
}

// Env returns the credentials as environment variables.
func (s *Server) Env() []string {
	return []string{"AWS_ACCESS_KEY_ID=" + s.AccessKeyID, "AWS_SECRET_ACCESS_KEY=" + s.SecretAccessKey}
}

// SetQuota limits Bucket to a number of MiB. If the bucket holds more already, the server soon refuses writes.
func (s *Server) SetQuota(ctx context.Context, mebibytes int) error {
	shell := exec.CommandContext(ctx, "weed", "shell", "-master="+s.master)
	shell.Dir, shell.Env = s.process.Dir, s.process.Env
	shell.Stdin = strings.NewReader(fmt.Sprintf("s3.bucket.quota -name=%s -op=set -sizeMB=%d\ns3.bucket.quota.enforce -apply\n", Bucket, mebibytes))
	if output, err := shell.CombinedOutput(); err != nil {
		return fmt.Errorf("set a quota: %w: %s", err, output)
	}
	return nil
}

// Stop kills the server.
func (s *Server) Stop() {
	_ = s.process.Process.Kill() // it may have exited
	<-s.exited
	for _, socket := range s.sockets {
		_ = os.Remove(socket)
	}
}

func freePorts(count int) ([]int, error) {
	var ports []int
	for range count {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer listener.Close() // held until all are chosen, so that no port is chosen twice
		ports = append(ports, listener.Addr().(*net.TCPAddr).Port)
	}
	return ports, nil
}
