package client_test

import (
	"context"
	"fmt"
	"log"
	"os"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
	"github.com/skeg-project/skeg/pkg/client"
	"github.com/skeg-project/skeg/pkg/resources"
)

// This program makes the scheduler more talkative, waits for the rollout, and lists one node's services.
func Example() {
	if err := raiseVerbosity(context.Background(), os.Getenv("SKEGCONFIG")); err != nil {
		log.Fatal(err)
	}
}

func raiseVerbosity(ctx context.Context, skegconfig string) error {
	config, err := client.LoadConfig(skegconfig)
	if err != nil {
		return err
	}
	current, err := config.Current()
	if err != nil {
		return err
	}
	c, err := client.New(current)
	if err != nil {
		return err
	}
	defer c.Close()

	patch := &skegv1.Document{Name: "example", Text: []byte("scheduler: {extraArgs: {v: 3}}")}
	change, err := c.Change(ctx, &skegv1.ChangeRequest{Change: &skegv1.ChangeRequest_Patch{Patch: patch}})
	if err != nil {
		return err
	}
	for progress, err := range c.Await(ctx, &skegv1.AwaitRequest{Revision: change.GetRevision()}) {
		if err != nil {
			return err
		}
		if progress.GetOutcome() == skegv1.Outcome_OUTCOME_FAILED {
			return fmt.Errorf("revision %d failed: %s", change.GetRevision(), progress.GetMessage())
		}
	}

	services, err := client.List[resources.ServiceSpec](client.WithNode(ctx, "n1"), c)
	for _, service := range services {
		fmt.Println(service.Metadata().ID(), service.Value().Healthy)
	}
	return err
}
