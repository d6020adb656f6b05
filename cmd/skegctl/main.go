// Command skegctl inspects and changes a skeg cluster.
package main

import (
	"os"

	"github.com/skeg-project/skeg/internal/app/cli"
)

func main() {
	os.Exit(cli.Main(os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}
