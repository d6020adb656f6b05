// Command skegd runs and upgrades Kubernetes on one node.
package main

import (
	"os"

	"github.com/skeg-project/skeg/internal/app/daemon"
)

func main() { os.Exit(daemon.Main(os.Args)) }
