package pki

import (
	"crypto"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/skeg-project/skeg/internal/pkg/textfile"
)

// maxOwnFileSize has room for a chain of dozens of certificates.
const maxOwnFileSize = 64 << 10

// ownCAs are the CAs that an operator can supply. The CA of skeg's API is always skeg's own.
var ownCAs = []Name{CA, FrontProxyCA, EtcdCA}

func ownFileNames() (files []File) {
	for _, name := range ownCAs {
		files = append(files, name.certFile(), name.keyFile())
	}
	return append(files, ServiceAccountKey, ServiceAccountPublicKey)
}

// OwnFiles are the files of an operator's CAs and service account key, in kubeadm's layout. Nothing in them has been checked.
type OwnFiles struct {
	// Dir is where they came from, for messages.
	Dir      string
	Contents map[File][]byte
	// Unused names the directory's other files, such as leaf certificates. They have not been read.
	Unused []string
	// unreadable has the files that exist and could not be read.
	unreadable map[File]error
}

// ReadOwn reads a directory in kubeadm's layout. [OwnFiles.Parse] reports the files that cannot be read, with all other problems.
func ReadOwn(dir string) (OwnFiles, error) {
	files := OwnFiles{Dir: dir, Contents: map[File][]byte{}, unreadable: map[File]error{}}
	const etcd = "etcd"
	for _, below := range []string{"", etcd} {
		entries, err := os.ReadDir(filepath.Join(dir, below))
		if err != nil && (below == "" || !errors.Is(err, fs.ErrNotExist)) {
			return files, err
		}
		for _, entry := range entries {
			switch file := File(filepath.ToSlash(filepath.Join(below, entry.Name()))); {
			case slices.Contains(ownFileNames(), file):
				files.Contents[file], files.unreadable[file] = textfile.Read(file.Path(dir), maxOwnFileSize)
			case file != etcd && !strings.HasPrefix(entry.Name(), "."):
				files.Unused = append(files.Unused, string(file))
			}
		}
	}
	return files, nil
}

func (f OwnFiles) has(file File) bool {
	_, found := f.Contents[file]
	return found
}

func (f OwnFiles) problem(file File, format string, args ...any) error {
	return fmt.Errorf("%s: %s", file.Path(f.Dir), fmt.Sprintf(format, args...))
}

// block is a PEM block, and the line on which it begins.
type block struct {
	*pem.Block
	line int
}

// blocks returns the blocks of a file whose type ends in kind. Unlike pem.Decode, it does not pass over a damaged block.
func (f OwnFiles) blocks(file File, kind string) (found []block, err error) {
	if err := f.unreadable[file]; err != nil {
		return nil, err
	}
	if len(f.Contents[file]) > maxOwnFileSize {
		return nil, &textfile.TooLargeError{Name: file.Path(f.Dir), Limit: maxOwnFileSize}
	}
	text, err := textfile.Normalize(f.Contents[file])
	if err != nil {
		return nil, f.problem(file, "it is not PEM text; `openssl x509` and `openssl pkey` convert DER with -inform der")
	}
	lines := strings.Split(string(text), "\n")
	var starts []int
	for n := range lines {
		if lines[n] = strings.TrimSpace(lines[n]); strings.HasPrefix(lines[n], "-----BEGIN") {
			starts = append(starts, n)
		}
	}
	for i, end := range append(starts, len(lines))[1:] {
		decoded, _ := pem.Decode([]byte(strings.Join(lines[starts[i]:end], "\n")))
		if decoded == nil {
			return nil, f.problem(file, "line %d: the PEM block is damaged or cut short", starts[i]+1)
		}
		if strings.HasSuffix(decoded.Type, kind) {
			found = append(found, block{decoded, starts[i] + 1})
		}
	}
	if len(found) == 0 {
		return nil, f.problem(file, "it has no %s in PEM form", strings.ToLower(kind))
	}
	return found, nil
}

func (f OwnFiles) key(file File) (privateKey, error) {
	blocks, err := f.blocks(file, "PRIVATE KEY")
	switch {
	case err != nil:
		return privateKey{}, err
	case len(blocks) > 1:
		return privateKey{}, f.problem(file, "line %d: this is a second key, and the file must have one", blocks[1].line)
	case blocks[0].Type == "ENCRYPTED PRIVATE KEY" || strings.Contains(blocks[0].Headers["Proc-Type"], "ENCRYPTED"):
		return privateKey{}, f.problem(file, "line %d: the key is encrypted; decrypt it with `openssl pkey`", blocks[0].line)
	}
	key, err := decodeKey(blocks[0].Block)
	if err != nil {
		return key, f.problem(file, "line %d: %v", blocks[0].line, err)
	}
	return key, nil
}

func (f OwnFiles) publicKeys(file File) (keys []crypto.PublicKey, err error) {
	blocks, err := f.blocks(file, "PUBLIC KEY")
	for _, b := range blocks {
		var key crypto.PublicKey
		if b.Type == "RSA PUBLIC KEY" {
			key, err = x509.ParsePKCS1PublicKey(b.Bytes)
		} else {
			key, err = x509.ParsePKIXPublicKey(b.Bytes)
		}
		if err != nil {
			return nil, f.problem(file, "line %d: %v", b.line, err)
		}
		keys = append(keys, key)
	}
	return keys, err
}

// chain returns a file's certificates, each followed by its issuer. They may be in any order in the file.
func (f OwnFiles) chain(file File) (chain []*x509.Certificate, err error) {
	blocks, err := f.blocks(file, "CERTIFICATE")
	if err != nil {
		return nil, err
	}
	for _, b := range blocks {
		cert, err := x509.ParseCertificate(b.Bytes)
		if err != nil {
			return nil, f.problem(file, "line %d: %v", b.line, err)
		}
		if !slices.ContainsFunc(chain, cert.Equal) {
			chain = append(chain, cert)
		}
	}
	for _, first := range chain {
		ordered := []*x509.Certificate{first}
		for len(ordered) < len(chain) {
			next := slices.IndexFunc(chain, func(c *x509.Certificate) bool {
				return !slices.Contains(ordered, c) && issued(c, ordered[len(ordered)-1])
			})
			if next < 0 {
				break
			}
			ordered = append(ordered, chain[next])
		}
		if len(ordered) == len(chain) {
			return ordered, nil
		}
	}
	return nil, f.problem(file, "its %d certificates are not one chain; it may have only the CA and the CAs above that one", len(chain))
}

// issued reports whether the key of issuer has signed cert, whether or not issuer was allowed to.
func issued(issuer, cert *x509.Certificate) bool {
	return issuer.CheckSignature(cert.SignatureAlgorithm, cert.RawTBSCertificate, cert.Signature) == nil
}
