package binaries

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/skeg-project/skeg/internal/model/versions"
	"github.com/skeg-project/skeg/pkg/config"
)

const (
	maxProgramSize  = 1 << 30
	maxChecksumSize = 1 << 10
)

// releaseSite serves programs as <url>/v<version>/bin/linux/<arch>/<program>, each with a .sha256 beside it.
type releaseSite struct {
	url string
	// stallTimeout ends a download that makes no progress. A slow one may take as long as it needs.
	stallTimeout time.Duration
}

var officialReleases = releaseSite{url: "https://dl.k8s.io/release", stallTimeout: 30 * time.Second}

func (s releaseSite) fetch(ctx context.Context, b bundle, version config.Version, prefix string, progress Progress) error {
	dir := filepath.Join(prefix, "bin")
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	for i, program := range b.programs {
		progress.report(fmt.Sprintf("downloading %s %s (%d of %d)", program, version, i+1, len(b.programs)))
		url := fmt.Sprintf("%s/v%s/bin/linux/%s/%s", s.url, version, runtime.GOARCH, program)
		if err := s.download(ctx, url, filepath.Join(dir, program)); err != nil {
			alternative := ""
			if versions.OnCondaForge(version) {
				alternative = "install micromamba to fetch from conda-forge, "
			}
			return fmt.Errorf("download %s: %w; check the version and the network, %sor set %s to a directory that holds %s/bin",
				url, err, alternative, Env, version)
		}
	}
	return nil
}

func (s releaseSite) download(ctx context.Context, url, path string) error {
	var published strings.Builder
	if err := s.get(ctx, url+".sha256", maxChecksumSize, &published); err != nil {
		return fmt.Errorf("read its checksum: %w", err)
	}
	want, _, _ := strings.Cut(strings.TrimSpace(published.String()), " ")
	return s.downloadChecked(ctx, url, path, want)
}

func (s releaseSite) downloadChecked(ctx context.Context, url, path, want string) error {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o755)
	if err != nil {
		return err
	}
	hash := sha256.New()
	if err := errors.Join(s.get(ctx, url, maxProgramSize, io.MultiWriter(file, hash)), file.Close()); err != nil {
		return err
	}
	if got := hex.EncodeToString(hash.Sum(nil)); !strings.EqualFold(got, want) {
		return fmt.Errorf("its SHA-256 is %s, but %.64q is published", got, want)
	}
	return nil
}

func (s releaseSite) get(ctx context.Context, url string, limit int64, w io.Writer) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(s.stallTimeout, func() { cancel(fmt.Errorf("nothing arrived for %s", s.stallTimeout)) })
	defer watchdog.Stop()

	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("the server answered %s", response.Status)
	}

	const chunk = 32 << 10
	for total := int64(0); ; watchdog.Reset(s.stallTimeout) {
		n, err := io.CopyN(w, response.Body, chunk)
		if total += n; total > limit {
			return fmt.Errorf("it is larger than the limit of %d bytes", limit)
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
	}
}
