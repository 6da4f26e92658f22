package main

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/bqferry/bqferry/internal/config"
	"github.com/bqferry/bqferry/internal/fleet"
	"github.com/bqferry/bqferry/internal/period"
	"github.com/bqferry/bqferry/internal/pipeline"
)

func (a *app) runCommand() *cobra.Command {
	options := runOptions{order: fleet.Order{By: fleet.ByCommand}}
	cmd := &cobra.Command{
		Use:   "run [NAME...]",
		Short: "Make one pass over the pipelines, then exit",
		Long: `Run loads what is new, for the named pipelines or for all of them, side by side. A stream reads
to the end that it saw at the start. Running again, or after a crash, never loads a record twice.

` + exitCodesHelp,
		Example: `  bqferry run
  bqferry run mart.daily_sales --date 2026-03-01
  bqferry run raw.clicks --from 2026-03-01T04 --to 2026-03-02 --force`,
		ValidArgsFunction: a.completeNames,
		RunE: a.action(func(ctx context.Context, names []string) error {
			s, err := a.runnable(ctx, names)
			if err != nil {
				return err
			}
			return options.exit(s.run(ctx, options))
		}),
	}
	options.addFlags(cmd.Flags())
	return cmd
}

// runnable takes in an earlier load only when it is named.
func (a *app) runnable(ctx context.Context, names []string) (*session, error) {
	if len(names) > 0 {
		return a.known(ctx, names)
	}
	s, err := a.configured(nil)
	if err != nil {
		return nil, err
	}
	return s, s.needPipelines()
}

// runOptions are the flags of the commands that load data.
type runOptions struct {
	order  fleet.Order
	period periodFlags
	strict bool
}

func (o *runOptions) addFlags(flags *pflag.FlagSet) {
	o.period.add(flags)
	flags.BoolVar(&o.order.Force, "force", false, "load unchanged files and partitions again; a stream loads what verify finds missing")
	flags.BoolVar(&o.order.DryRun, "dry-run", false, "show what would load and how the tables would change; write nothing")
	flags.BoolVar(&o.order.Adopt, "adopt", false, "accept a table that has rows which bqferry has no record of")
	flags.BoolVar(&o.strict, "strict", false, "exit with 3 if a value was rescued or a record is dead")
	flags.Func("shard", "take share `I/N` of the days or partitions, from 0/N up", func(text string) error {
		index, count, _ := strings.Cut(text, "/")
		i, errI := strconv.Atoi(index)
		n, errN := strconv.Atoi(count)
		if errI != nil || errN != nil || i < 0 || i >= n {
			return errors.New("shards count from 0, so the four of a run are 0/4, 1/4, 2/4 and 3/4")
		}
		o.order.Shard = pipeline.Shard{Index: i, Count: n}
		return nil
	})
}

type periodFlags struct{ period.Spec }

func (p *periodFlags) add(flags *pflag.FlagSet) {
	flags.StringVar(&p.Date, "date", "", "only this `day`'s data: 2026-03-01, today or yesterday")
	flags.StringVar(&p.From, "from", "", "from this day or hour (`time` as 2026-03-01 or 2026-03-01T04)")
	flags.StringVar(&p.To, "to", "", "up to and including this day or hour (`time`)")
}

// check finds what is wrong in any time zone, before anything is opened.
func (p *periodFlags) check() error {
	if _, err := p.In(time.UTC); err != nil {
		return usagef("--%w", err)
	}
	return nil
}

// run runs the session's pipelines, and prints each result as it comes.
func (s *session) run(ctx context.Context, o runOptions) (results []pipeline.Result, err error) {
	if err := o.period.check(); err != nil {
		return nil, err
	}
	need := toWrite
	if o.order.DryRun {
		need = toLook
	}
	err = s.withFleet(ctx, need, func(f *fleet.Fleet) error {
		results = fleet.Each(f, func(m *fleet.Member) pipeline.Result { return s.runMember(ctx, m, o) })
		return nil
	})
	if _, isConfig := errors.AsType[*config.Error](err); err != nil && results == nil && s.json && !isConfig {
		for _, name := range s.names() { // a program that reads the results gets one for each pipeline, whatever happened
			s.report.Result(pipeline.Result{Pipeline: name, Outcome: pipeline.Failed, Message: err.Error()})
		}
	}
	return results, err
}

func (s *session) runMember(ctx context.Context, m *fleet.Member, o runOptions) (result pipeline.Result) {
	var err error
	if o.order.Period, err = o.period.In(m.Info.Location); err != nil {
		result = pipeline.Result{Pipeline: m.Info.Name, Outcome: pipeline.Failed, Message: err.Error()}
	} else {
		result = m.Run(ctx, o.order)
	}
	if s.bars != nil {
		s.bars.Remove(m.Info.Name)
	}
	s.report.Result(result)
	return result
}

// exit returns the error that gives the results their exit code.
func (o *runOptions) exit(results []pipeline.Result, err error) error {
	some := func(holds func(pipeline.Result) bool) bool { return slices.ContainsFunc(results, holds) }
	switch {
	case err != nil:
		return err
	case some(func(r pipeline.Result) bool { return r.Outcome == pipeline.Failed }):
		return exitFailed
	case o.strict && some(func(r pipeline.Result) bool { return r.Dead > 0 || r.Rescued > 0 }):
		return exitStrict
	case some(func(r pipeline.Result) bool { return r.Outcome != pipeline.Empty && r.Outcome != pipeline.Waiting }):
		return nil
	default:
		return exitNoData
	}
}
