// Command gen writes the command reference from the help texts of skegctl and skegd.
// It runs in the root of the repository, and touches only that file.
package main

import (
	"log"
	"os"

	"github.com/skeg-project/skeg/internal/app/cli"
	"github.com/skeg-project/skeg/internal/app/daemon"
)

const referenceFile = "docs/reference/commands.md"

func main() {
	if err := os.WriteFile(referenceFile, []byte(reference(cli.Commands(), daemon.Commands())), 0o644); err != nil {
		log.Fatal(err)
	}
}
