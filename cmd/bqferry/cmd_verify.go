package main

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	"github.com/bqferry/bqferry/internal/fleet"
	"github.com/bqferry/bqferry/internal/pipeline"
)

func (a *app) verifyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "verify [NAME...]",
		Short: "Compare the sources with the warehouse",
		Long: `Verify counts in the source and in the warehouse: a stream's offsets, a lake's files and lines, a
table's partitions and rows. It prints each difference with the command that mends it, and then
exits with 1. It reads the source and queries the table, so bound it with --date, --from and --to.`,
		Example: "  bqferry verify raw.orders --from 2026-03-01 --to 2026-03-07",
	}
	return askOverPeriod(a, cmd, toLook, (*fleet.Member).Verify, func(name string, v pipeline.Verification) bool {
		a.report.Verification(name, v)
		return len(v.Differences) == 0
	})
}

// askOverPeriod makes cmd put a question about a period to the pipelines that it names.
func askOverPeriod[T any](a *app, cmd *cobra.Command, need access,
	ask func(*fleet.Member, context.Context, pipeline.Period) (T, error), show func(name string, answer T) bool,
) *cobra.Command {
	var when periodFlags
	when.add(cmd.Flags())
	cmd.ValidArgsFunction = a.completeNames
	cmd.RunE = a.action(func(ctx context.Context, names []string) error {
		s, err := a.known(ctx, names)
		if err := cmp.Or(when.check(), err); err != nil {
			return err
		}
		return s.withFleet(ctx, need, func(f *fleet.Fleet) error {
			return askEach(s, f, func(m *fleet.Member) (answer T, err error) {
				period, err := when.In(m.Info.Location)
				if err != nil {
					return answer, err
				}
				return ask(m, ctx, period)
			}, show)
		})
	})
	return cmd
}
