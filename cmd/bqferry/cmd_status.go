package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/bqferry/bqferry/internal/fleet"
)

func (a *app) statusCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "status [NAME...]",
		Short: "Show where each pipeline stands, what is wrong and what to do",
		Long: `Status reads the sources and the stored run state, so it needs no server, and scans no rows.
For one NAME it adds the recent runs and schema changes.`,
		ValidArgsFunction: a.completeNames,
		RunE: a.action(func(ctx context.Context, names []string) error {
			s, err := a.known(ctx, names)
			if err != nil {
				return err
			}
			return s.withFleet(ctx, toLook, func(f *fleet.Fleet) error {
				details := fleet.Each(f, func(m *fleet.Member) fleet.Detail { m.Refresh(ctx); return m.Detail() })
				a.report.Status(details)
				if len(names) == 1 {
					a.report.History(details[0])
				}
				return ctx.Err()
			})
		}),
	}
}
