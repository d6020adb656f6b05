package backup

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"filippo.io/age"
	"filippo.io/age/armor"
)

const (
	ageHeader       = "age-encryption.org/"
	maxIdentitySize = 1 << 20
)

// Encrypt returns a writer that encrypts to the recipients. What it wrote can be decrypted only after Close.
func Encrypt(w io.Writer, recipients []string) (io.WriteCloser, error) {
	parsed, err := age.ParseRecipients(strings.NewReader(strings.Join(recipients, "\n")))
	if err != nil {
		return nil, fmt.Errorf("etcd.snapshots.encryptTo: %w", err)
	}
	return age.Encrypt(w, parsed...)
}

// readIdentities reads files as age-keygen writes them. Its errors quote nothing of a file.
func readIdentities(paths []string) ([]age.Identity, error) {
	var all []age.Identity
	for _, path := range paths {
		text, err := readText(path, maxIdentitySize)
		if err != nil {
			return nil, fmt.Errorf("--identity: %w", err)
		}
		before := len(all)
		for i, line := range strings.Split(text, "\n") {
			if line = strings.TrimSpace(line); line == "" || strings.HasPrefix(line, "#") {
				continue
			}
			identities, err := age.ParseIdentities(strings.NewReader(line))
			if err != nil {
				return nil, inputErrorf("%s:%d: %s", path, i+1, whyNoIdentity(line))
			}
			all = append(all, identities...)
		}
		if len(all) == before {
			return nil, inputErrorf("%s holds no identity: give the file that age-keygen wrote", path)
		}
	}
	return all, nil
}

func whyNoIdentity(line string) string {
	switch {
	case strings.HasPrefix(line, "age1"):
		return "this is a recipient, which cannot decrypt: give the file with its AGE-SECRET-KEY-1… line"
	case line == armor.Header:
		return "the identity is itself encrypted: pass it as <(age --decrypt FILE)"
	default:
		return "not an identity as age-keygen writes it (AGE-SECRET-KEY-1…)"
	}
}

// decrypt returns the clear contents of r, which need not be encrypted.
func decrypt(r io.Reader, identities []age.Identity) (plain io.Reader, encrypted bool, err error) {
	buffered := bufio.NewReader(r)
	head, _ := buffered.Peek(len(armor.Header)) // a short file is judged by the bytes that it has
	switch {
	case bytes.HasPrefix(head, []byte(ageHeader)):
		r = buffered
	case bytes.HasPrefix(head, []byte(armor.Header)):
		r = armor.NewReader(buffered)
	default:
		return buffered, false, nil
	}
	if len(identities) == 0 {
		return nil, true, errors.New("it is encrypted: give --identity FILE, with the age identity of one of its recipients")
	}
	plain, err = age.Decrypt(r, identities...)
	if _, wrong := errors.AsType[*age.NoIdentityMatchError](err); wrong {
		return nil, true, errors.New("it was not encrypted to this identity: use one whose recipient was in etcd.snapshots.encryptTo when the backup was made")
	} else if err != nil {
		return nil, true, errDamaged
	}
	return damageReader{plain}, true, nil
}

// errDamaged replaces age's own errors, which may quote the file.
var errDamaged = errors.New("it is truncated or damaged, so it cannot be decrypted; copy it again, or use another")

type damageReader struct{ io.Reader }

func (r damageReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if err != nil && err != io.EOF { // a wrapped EOF is a truncation
		err = errDamaged
	}
	return n, err
}
