package backup

import (
	"github.com/spf13/pflag"

	"github.com/skeg-project/skeg/internal/model/backupurl"
)

// Options say how to reach and decrypt a backup that is named on a command line.
type Options struct {
	// IdentityFiles are the paths of age identities.
	IdentityFiles []string
	// CAFile is the path of PEM certificates that replace the system's.
	CAFile string
	S3     S3Options
}

// AddFlags adds the flags that Open needs.
func (o *Options) AddFlags(flags *pflag.FlagSet) {
	flags.StringArrayVar(&o.IdentityFiles, "identity", nil, "decrypt the backup with the age identity in this `FILE`; can be repeated")
	o.AddLocationFlags(flags)
}

// AddLocationFlags adds only the flags that Store needs.
func (o *Options) AddLocationFlags(flags *pflag.FlagSet) {
	flags.StringVar(&o.S3.Endpoint, "s3-endpoint", "", "the `URL` of the S3 server (default $AWS_ENDPOINT_URL, or Amazon's)")
	flags.StringVar(&o.S3.Region, "s3-region", "", "the bucket's `REGION` (default $AWS_REGION, or what the server says)")
	flags.BoolVar(&o.S3.InstanceRole, "s3-instance-role", false, "use this machine's cloud role instead of $AWS_ACCESS_KEY_ID and $AWS_SECRET_ACCESS_KEY")
	flags.StringVar(&o.CAFile, "ca-file", "", "trust the PEM certificates in this `FILE` for an s3:// or https:// URL")
}

// Given reports whether any flag has been set.
func (o Options) Given() bool {
	return len(o.IdentityFiles) > 0 || o.CAFile != "" || o.S3 != S3Options{}
}

// Store returns the directory or prefix at a path or URL.
func (o Options) Store(location string) (Store, error) {
	at, err := o.locate(location)
	if err != nil {
		return nil, err
	}
	return NewStore(at, o.S3)
}

// locate parses a path or URL, refuses the flags that do not apply to it, and reads CAFile.
func (o *Options) locate(location string) (backupurl.URL, error) {
	at, err := backupurl.Parse(location)
	switch {
	case err != nil:
		return at, inputErrorf("the backup's location %w", err)
	case at.Scheme != backupurl.S3 && o.S3 != S3Options{}:
		return at, inputErrorf("--s3-endpoint, --s3-region and --s3-instance-role apply only to an s3:// URL")
	case o.CAFile != "" && at.Scheme == backupurl.File:
		return at, inputErrorf("--ca-file applies only to an s3:// or https:// URL")
	case o.CAFile != "":
		o.S3.CA, err = readText(o.CAFile, maxCASize)
	}
	return at, err
}

// NewStore returns the directory or prefix at a URL. It contacts nothing yet.
func NewStore(at backupurl.URL, s3 S3Options) (Store, error) {
	switch at.Scheme {
	case backupurl.File:
		return directory(at.Path), nil
	case backupurl.S3:
		return newBucket(at.Bucket, at.Path, s3)
	default:
		return nil, inputErrorf("an https:// URL names one file, and cannot be listed")
	}
}
