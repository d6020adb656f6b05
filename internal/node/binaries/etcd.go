package binaries

import (
	"archive/tar"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/skeg-project/skeg/pkg/config"
)

const (
	etcdProgram = "etcd"
	// maxChecksumListSize bounds a release's SHA256SUMS, which has a line for each platform.
	maxChecksumListSize = 64 << 10
)

var etcdBundle = bundle{product: "etcd", programs: []string{etcdProgram}, subdir: "etcd"}

// etcdReleases serves archives as <url>/v<version>/etcd-v<version>-linux-<arch>.tar.gz, with a SHA256SUMS beside them.
var etcdReleases = releaseSite{url: "https://github.com/etcd-io/etcd/releases/download", stallTimeout: 30 * time.Second}

func (s releaseSite) fetchEtcd(ctx context.Context, _ bundle, version config.Version, prefix string, progress Progress) error {
	progress.report(fmt.Sprintf("downloading etcd %s", version))
	release, name := fmt.Sprintf("%s/v%s/", s.url, version), fmt.Sprintf("etcd-v%s-linux-%s", version, runtime.GOARCH)
	if err := os.MkdirAll(filepath.Join(prefix, "bin"), 0o755); err != nil {
		return err
	}
	file := name + ".tar.gz"
	archive := filepath.Join(prefix, file)
	defer os.Remove(archive)
	want, err := s.listedChecksum(ctx, release+"SHA256SUMS", file)
	if err == nil {
		err = s.downloadChecked(ctx, release+file, archive, want)
	}
	if err == nil {
		err = extract(archive, name+"/"+etcdProgram, filepath.Join(prefix, "bin", etcdProgram))
	}
	if err != nil {
		return fmt.Errorf("download %s: %w; check the version and the network, or set %s to a directory that holds %s/bin/etcd", release+file, err, Env, version)
	}
	return nil
}

// listedChecksum returns a file's checksum from a list in the format of sha256sum.
func (s releaseSite) listedChecksum(ctx context.Context, url, file string) (string, error) {
	var list strings.Builder
	if err := s.get(ctx, url, maxChecksumListSize, &list); err != nil {
		return "", fmt.Errorf("read its checksum: %w", err)
	}
	for line := range strings.Lines(list.String()) {
		if fields := strings.Fields(line); len(fields) == 2 && fields[1] == file {
			return fields[0], nil
		}
	}
	return "", errors.New("no checksum is published for it")
}

// extract writes one program of a gzipped tar file to path.
func extract(archive, entry, path string) error {
	file, err := os.Open(archive)
	if err != nil {
		return err
	}
	defer file.Close()
	unzipped, err := gzip.NewReader(file)
	if err != nil {
		return err
	}
	for entries := tar.NewReader(unzipped); ; {
		switch header, err := entries.Next(); {
		case errors.Is(err, io.EOF):
			return fmt.Errorf("it has no %s", entry)
		case err != nil:
			return err
		case header.Name != entry:
			continue
		case header.Size > maxProgramSize:
			return fmt.Errorf("%s is larger than the limit of %d bytes", entry, maxProgramSize)
		}
		program, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o755)
		if err != nil {
			return err
		}
		_, err = io.Copy(program, entries)
		return errors.Join(err, program.Close())
	}
}
