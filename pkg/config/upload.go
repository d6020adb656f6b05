package config

// Upload sends each scheduled snapshot to [a bucket or a directory](backups.md#uploads).
type Upload struct {
	// URL is `s3://BUCKET[/PREFIX]`, or `file:///DIRECTORY` for a directory that every control-plane node has mounted.
	URL string `json:"url,omitempty"`
	// Keep is how many of this cluster's backups are kept there, at least 1. If it is unset, it is 30.
	Keep int `json:"keep,omitempty"`
	// Unencrypted allows uploads without `encryptTo`. Whoever can read such a backup has all the cluster's keys.
	Unencrypted bool `json:"unencrypted,omitempty"`
	// Endpoint is the S3 server, as `https://HOST[:PORT]` or `http://HOST[:PORT]`. If it is unset, it is skegd's
	// `AWS_ENDPOINT_URL`, or else Amazon's.
	Endpoint string `json:"endpoint,omitempty"`
	// Region is the bucket's region. If it is unset, it is skegd's `AWS_REGION`, or else the server is asked.
	Region string `json:"region,omitempty"`
	// CA holds the PEM certificates that the endpoint is verified with, in place of the system's. It may be
	// `{fromFile: PATH}` or `{fromEnv: NAME}`.
	CA string `json:"ca,omitempty"`
	// AccessKeyID names the S3 credential. It may be `{fromFile: PATH}` or `{fromEnv: NAME}`. If it is unset, skegd uses its own
	// `AWS_ACCESS_KEY_ID`, `AWS_SECRET_ACCESS_KEY` and `AWS_SESSION_TOKEN`.
	AccessKeyID string `json:"accessKeyID,omitempty"`
	// SecretAccessKey is the secret of `accessKeyID`. It may be `{fromFile: PATH}` or `{fromEnv: NAME}`.
	SecretAccessKey string `json:"secretAccessKey,omitempty"`
	// InstanceRole takes the credentials from the cloud's metadata service, which skeg otherwise never contacts.
	InstanceRole bool `json:"instanceRole,omitempty"`
}
