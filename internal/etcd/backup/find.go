package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/skeg-project/skeg/internal/model/backupurl"
)

const maxRedirects = 10

// fetch begins to read the file at a location, or the newest backup in it. It also returns a name for messages.
func fetch(ctx context.Context, at backupurl.URL, o S3Options) (body io.ReadCloser, name string, err error) {
	switch at.Scheme {
	case backupurl.HTTPS:
		body, err = download(ctx, at.HTTPS, o.CA)
		return body, at.String(), err
	case backupurl.S3:
		// A backup's own name is never taken for a prefix, so that reading one needs no right to list.
		prefix, file := path.Split(at.Path)
		if _, isBackup := parseName(file); isBackup {
			return fetchObject(ctx, at.Bucket, prefix, file, o)
		}
		store, err := newBucket(at.Bucket, at.Path, o)
		if err != nil {
			return nil, at.String(), err
		}
		body, name, err = fetchNewest(ctx, store)
		if err != nil && name == "" && file != "" {
			if object, name, missing := fetchObject(ctx, at.Bucket, prefix, file, o); missing == nil {
				return object, name, nil
			}
		}
		return body, name, err
	default:
		if info, err := os.Stat(at.Path); err == nil && info.IsDir() {
			return fetchNewest(ctx, directory(at.Path))
		}
		file, err := os.Open(at.Path)
		if err != nil {
			return nil, "", InputError{err}
		}
		return file, at.Path, nil
	}
}

func fetchObject(ctx context.Context, bucket, prefix, file string, o S3Options) (io.ReadCloser, string, error) {
	store, err := newBucket(bucket, prefix, o)
	if err != nil {
		return nil, "", err
	}
	body, err := store.get(ctx, file)
	return body, store.URL(file), err
}

// fetchNewest returns no name if it could not choose a backup.
func fetchNewest(ctx context.Context, store Store) (io.ReadCloser, string, error) {
	entries, err := List(ctx, store)
	if err != nil {
		return nil, "", err
	}
	if len(entries) == 0 {
		return nil, "", inputErrorf("%s holds no backup", store.URL(""))
	}
	candidates := newest(entries)
	if len(candidates) > 1 {
		var urls []string
		for _, entry := range candidates {
			urls = append(urls, store.URL(entry.Name()))
		}
		return nil, "", inputErrorf("%s holds backups of several clusters, or of a cluster and a restored copy that ran beside it. Name one; the newest of each are:\n  %s",
			store.URL(""), strings.Join(urls, "\n  "))
	}
	body, err := store.get(ctx, candidates[0].Name())
	return body, store.URL(candidates[0].Name()), err
}

// newest returns the last of entries, which are sorted by time. It adds the newest backup of each origin that the operator
// may mean instead: another cluster, or an earlier epoch that still ran after the last entry's epoch had begun, as in a drill.
func newest(entries []Entry) []Entry {
	last := entries[len(entries)-1]
	candidates := []Entry{last}
	for _, entry := range slices.Backward(entries) {
		rival := entry.ClusterID != last.ClusterID || entry.Epoch < last.Epoch && entry.Taken.Unix() > last.Epoch
		if rival && !slices.ContainsFunc(candidates, func(c Entry) bool { return c.Origin == entry.Origin }) {
			candidates = append(candidates, entry)
		}
	}
	return candidates
}

func download(ctx context.Context, from *url.URL, ca string) (io.ReadCloser, error) {
	transport, err := newTransport(ca)
	if err != nil {
		return nil, err
	}
	client := http.Client{Transport: transport, CheckRedirect: func(next *http.Request, earlier []*http.Request) error {
		if next.URL.Scheme != "https" || len(earlier) >= maxRedirects {
			return errors.New("the server redirects too often, or away from https")
		}
		return nil
	}}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, from.String(), nil)
	if err != nil {
		return nil, err
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, errors.Unwrap(err) // without the URL, whose query may be a signature
	}
	if response.StatusCode == http.StatusOK {
		return response.Body, nil
	}
	defer response.Body.Close()
	if err = fmt.Errorf("the server answered %s", response.Status); response.StatusCode == http.StatusNotFound {
		err = InputError{err}
	}
	return nil, err
}
