// Package backupurl parses the locations of backups. It touches nothing, and its errors quote nothing, because a URL may hold a
// password. Each error completes a sentence that begins with the name of a field or flag.
package backupurl

import (
	"errors"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// Scheme is a kind of location.
type Scheme string

// The kinds of location. A plain path is a File.
const (
	File  Scheme = "file"
	S3    Scheme = "s3"
	HTTPS Scheme = "https"
)

// URL is a file, a directory, an object or a prefix.
type URL struct {
	Scheme Scheme
	Bucket string
	// Path is a path of the file system, or a key or prefix in Bucket.
	Path  string
	HTTPS *url.URL
}

var (
	schemePrefix = regexp.MustCompile(`^([A-Za-z][A-Za-z0-9+.-]+)://`)
	bucketName   = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{1,61}[A-Za-z0-9]$`)
)

// Parse reads a path, or a file://, s3:// or https:// URL.
func Parse(text string) (URL, error) {
	prefix := schemePrefix.FindStringSubmatch(text)
	if prefix == nil {
		return URL{Scheme: File, Path: text}, nil
	}
	u, err := url.Parse(text)
	switch Scheme(strings.ToLower(prefix[1])) {
	case S3:
		return parseS3(text[len(prefix[0]):])
	case File:
		if err != nil || u.Host != "" || u.User != nil || u.Path == "" || strings.ContainsAny(text, "?#") {
			return URL{}, errors.New("must have three slashes and an absolute path, such as file:///mnt/backup; write %, ? and # as %25, %3F and %23")
		}
		if filepath.VolumeName(u.Path[1:]) != "" { // file:///C:/backups
			u.Path = u.Path[1:]
		}
		return URL{Scheme: File, Path: filepath.FromSlash(u.Path)}, nil
	case HTTPS:
		if err != nil || u.Host == "" {
			return URL{}, errors.New("is not a valid https URL")
		}
		return URL{Scheme: HTTPS, HTTPS: u}, nil
	default:
		return URL{}, errors.New("must be a path, or begin with s3://, file:// or https://")
	}
}

// parseS3 takes a key as it is written, as other S3 tools do.
func parseS3(rest string) (URL, error) {
	bucket, key, _ := strings.Cut(rest, "/")
	if !bucketName.MatchString(bucket) {
		return URL{}, errors.New("must begin with a bucket's name, as in s3://bucket/prefix; the server and the credentials are given separately")
	}
	odd := func(part string) bool { return part == "" || part == "." || part == ".." }
	if key != "" && slices.ContainsFunc(strings.Split(strings.TrimSuffix(key, "/"), "/"), odd) ||
		strings.ContainsAny(key, "?#") || strings.ContainsFunc(key, unicode.IsControl) {
		return URL{}, errors.New("must have a prefix without //, . or .. as a part, and without ?, # or control characters")
	}
	return URL{Scheme: S3, Bucket: bucket, Path: key}, nil
}

// String returns the location without the password or query of an https URL.
func (u URL) String() string {
	switch u.Scheme {
	case S3:
		return "s3://" + u.Bucket + "/" + u.Path
	case HTTPS:
		return "https://" + u.HTTPS.Host + u.HTTPS.EscapedPath()
	default:
		return u.Path
	}
}

// ParseEndpoint reads the URL of an S3 server.
func ParseEndpoint(text string) (*url.URL, error) {
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "https" && u.Scheme != "http" || u.Hostname() == "" || u.User != nil ||
		u.Path != "" && u.Path != "/" || strings.ContainsAny(text, "?#") {
		return nil, errors.New("must be an https or http URL with only a host and a port, such as https://s3.example.com")
	}
	return u, nil
}
