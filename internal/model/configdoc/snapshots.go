package configdoc

import (
	"crypto/x509"
	"io"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"filippo.io/age"

	"github.com/skeg-project/skeg/internal/model/backupurl"
	"github.com/skeg-project/skeg/pkg/config"
)

const (
	defaultUploadKeep = 30
	maxRecipients     = 32
)

// The fields of etcd.snapshots.upload that take a reference.
const (
	fieldAccessKeyID = "accessKeyID"
	fieldSecretKey   = "secretAccessKey"
	fieldCA          = "ca"
)

var (
	uploadPath = path{"etcd", "snapshots", "upload"}
	regionName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$`)
)

// uploadSlots returns the values of the fields that take a reference.
func uploadSlots(u config.Upload) map[string]string {
	return map[string]string{fieldAccessKeyID: u.AccessKeyID, fieldSecretKey: u.SecretAccessKey, fieldCA: u.CA}
}

func (c *checker) snapshots(s *config.Snapshots) {
	p := path{"etcd", "snapshots"}
	c.notNegative(p.to("every"), s.Every)
	c.require(s.Keep > 0, p.to("keep"), "must be at least 1; every: 0 turns snapshots off")
	c.recipients(p.to("encryptTo"), s.EncryptTo.Items())

	written := c.root.get("etcd").get("snapshots").get("upload")
	if !written.isMapping() || written.isEmpty() {
		return
	}
	if written.get("keep").isEmpty() {
		s.Upload.Keep = defaultUploadKeep
	}
	c.require(s.Upload.Keep > 0, uploadPath.to("keep"), "must be at least 1")
	c.require(s.Every != 0, c.lastWritten(p.to("every"), uploadPath), "every: 0 turns snapshots off, so upload would have nothing to send")
	if s.Upload.Unencrypted {
		c.require(len(s.EncryptTo.Items()) == 0, uploadPath.to("unencrypted"), "contradicts encryptTo: remove one of the two")
	} else {
		c.require(len(s.EncryptTo.Items()) > 0, uploadPath, "needs etcd.snapshots.encryptTo, because a snapshot holds the cluster's keys; "+
			"age-keygen makes a recipient, and upload.unencrypted: true sends the keys in clear")
	}
	c.uploadURL(s.Upload, written)
}

// recipients quotes nothing, in case an identity was put there by mistake.
func (c *checker) recipients(p path, texts []string) {
	if !c.require(len(texts) <= maxRecipients, p, "has more than %d recipients", maxRecipients) {
		return
	}
	var all []age.Recipient
	for i, text := range texts {
		parsed, err := age.ParseRecipients(strings.NewReader(text))
		switch {
		case strings.Contains(text, "AGE-SECRET-KEY-"):
			c.failf(p.index(i), "is an identity, which must stay secret: give its recipient, which `age-keygen -y FILE` prints")
		case err != nil || strings.ContainsFunc(text, unicode.IsSpace):
			c.failf(p.index(i), "is not an age recipient as age-keygen prints it (age1…); SSH keys and plugins are not supported")
		case slices.Contains(texts[:i], text):
			c.failf(p.index(i), "is listed twice")
		default:
			all = append(all, parsed...)
		}
	}
	if len(all) > 0 {
		_, err := age.Encrypt(io.Discard, all...)
		c.require(err == nil, p, "cannot be used: %v", err)
	}
}

func (c *checker) uploadURL(u config.Upload, written *node) {
	const forms = "s3://BUCKET/PREFIX or file:///DIRECTORY"
	p := uploadPath.to("url")
	scheme, _, _ := strings.Cut(u.URL, "://")
	switch at, err := backupurl.Parse(u.URL); {
	case u.URL == "":
		c.failf(p, "is required: %s", forms)
	case scheme == u.URL || scheme != string(backupurl.S3) && scheme != string(backupurl.File):
		c.failf(p, "must be %s; an S3 server's address goes in endpoint", forms)
	case err != nil:
		c.failf(p, "%v", err)
	case at.Scheme == backupurl.S3:
		c.s3(u, written)
	default:
		for _, name := range []string{"endpoint", "region", fieldCA, fieldAccessKeyID, fieldSecretKey, "instanceRole"} {
			c.require(written.get(name).isEmpty(), uploadPath.to(name), "applies only to an s3:// URL")
		}
	}
}

func (c *checker) s3(u config.Upload, written *node) {
	if u.Endpoint != "" {
		endpoint, err := backupurl.ParseEndpoint(u.Endpoint)
		if c.require(err == nil, uploadPath.to("endpoint"), "%v", err) {
			c.require(endpoint.Scheme == "https" || written.get(fieldCA).isEmpty(), uploadPath.to(fieldCA), "applies only to an https endpoint")
		}
	}
	c.require(u.Region == "" || regionName.MatchString(u.Region), uploadPath.to("region"), "%s is not a region, such as eu-west-1", quote(u.Region))
	c.require(u.CA == "" || x509.NewCertPool().AppendCertsFromPEM([]byte(u.CA)), uploadPath.to(fieldCA),
		"holds no PEM certificate; give the text itself, or {fromFile: PATH}")
	c.require(!strings.Contains(u.CA, "PRIVATE KEY"), uploadPath.to(fieldCA), "holds a private key: give only certificates")

	// A reference may have no value yet, so ask the document which fields it sets.
	sets := func(name string) bool { return !written.get(name).isEmpty() }
	c.require(sets(fieldAccessKeyID) == sets(fieldSecretKey), uploadPath, "needs both %s and %s, or neither", fieldAccessKeyID, fieldSecretKey)
	c.require(!u.InstanceRole || !sets(fieldAccessKeyID), uploadPath.to("instanceRole"), "contradicts %s: remove one of the two", fieldAccessKeyID)
	for _, name := range []string{fieldAccessKeyID, fieldSecretKey} {
		c.require(!strings.ContainsFunc(uploadSlots(u)[name], func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }),
			uploadPath.to(name), "must be the key alone, without spaces or further lines")
	}
}
