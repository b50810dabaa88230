package cli

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/kvfleet/kvfleet/internal/cli/configdiff"
	"github.com/kvfleet/kvfleet/internal/cli/fleetclient"
	"github.com/kvfleet/kvfleet/internal/policy"
	"github.com/kvfleet/kvfleet/internal/settings"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

func newConfig(shared *sharedFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "config",
		Short: "Check a config file, show a tenant's policy, or show what a file would change",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() }, // without it, a mistyped subcommand would succeed
	}
	cmd.AddCommand(newConfigCheck(shared), newConfigShow(shared), newConfigDiff(shared))
	return cmd
}

// checkedFile is the JSON of `config check`, and of `config diff` for a file that is not valid.
type checkedFile struct {
	File     string   `json:"file"`
	Valid    bool     `json:"valid"`
	Problems []string `json:"problems"`
}

// loadFile fails if a file cannot be read. One that is not valid is a finding, and gives no settings.
func loadFile(sources policy.Sources) (*policy.Settings, checkedFile, error) {
	if sources.File == "" {
		return nil, checkedFile{}, errors.New("the name of the file is empty")
	}
	settings, err := policy.Load(sources)
	if _, unreadable := errors.AsType[*fs.PathError](err); unreadable {
		return nil, checkedFile{}, err
	} else if err != nil {
		return nil, checkedFile{File: sources.File, Problems: []string{err.Error()}}, nil //nolint:nilerr // it is a finding
	}
	return settings, checkedFile{File: sources.File, Valid: true, Problems: []string{}}, nil
}

func (p printer) checkedFile(c checkedFile) {
	for _, problem := range c.Problems {
		p.linef(bad, "%s", problem)
	}
	if c.Valid {
		p.linef(good, "%s is valid", c.File)
	}
}

func newConfigCheck(shared *sharedFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "check FILE",
		Short:   "Check a config file, with no cluster",
		Long:    "Check a config file, with no cluster, and the file of --cloud-config if that is given.\nExits with 2 if it is not valid.",
		Example: "  kvfleet config check config.yaml",
		Args:    wantArgs(1, 1),
	}
	var output format
	output.register(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		sources := shared.sources
		sources.File = args[0]
		settings, checked, err := loadFile(sources)
		if err != nil {
			return err
		}
		if settings != nil {
			for _, err := range settings.Faults() {
				checked.Valid, checked.Problems = false, append(checked.Problems, checked.File+": "+err.Error())
			}
		}
		return output.show(cmd.OutOrStdout(), checked, !checked.Valid, func(p printer) { p.checkedFile(checked) })
	}
	return cmd
}

// shownPolicy is the JSON of `config show`.
type shownPolicy struct {
	Tenant   string           `json:"tenant"`
	Settings []policy.Setting `json:"settings"`
	// Problems are what is written and not in force, for any tenant, and why this one has no valid policy.
	Problems []settings.Problem `json:"problems"`
	Unseen   []string           `json:"unseen"`
}

func newConfigShow(shared *sharedFlags) *cobra.Command {
	cmd := newClientCommand(shared, usualTimeout, &cobra.Command{
		Use:   "show TENANT",
		Short: "Show a tenant's policy, and where each key comes from",
		Long: "Show a tenant's policy, and where each key comes from. The tenant need not exist yet.\n" +
			"Exits with 2 if its policy is not valid, or a setting is not in force.",
		Example: "  kvfleet config show team-a/shop",
		Args:    wantArgs(1, 1),
	})
	cmd.RunE = cmd.connected(func(_ context.Context, c *fleetclient.Client, args []string) error {
		id, err := cmd.tenantID(c, args[0])
		if err == nil {
			err = cmd.requireSettings()
		}
		if err != nil {
			return err
		}
		shown := cmd.policyOf(c.Config, id)
		return cmd.show(shown, len(shown.Problems) > 0, func(p printer) { p.shownPolicy(shown) })
	})
	return cmd.Command
}

// requireSettings keeps the built-in policy from passing for the controller's.
func (cmd *clientCommand) requireSettings() error {
	if cmd.published == nil && cmd.sources.File == "" {
		return errors.New("found no published settings: `kvfleet status` shows whether the controller is found; or pass its --config")
	}
	return nil
}

func (cmd *clientCommand) policyOf(config *policy.Settings, id tenant.ID) shownPolicy {
	shown := shownPolicy{Tenant: id.String(), Settings: []policy.Setting{}, Problems: []settings.Problem{}, Unseen: append([]string{}, cmd.assumed...)}
	if cmd.published != nil && cmd.sources.File == "" {
		shown.Problems = append(shown.Problems, cmd.published.Problems...)
	}
	if described, err := config.Describe(id); err != nil {
		shown.Problems = append(shown.Problems, settings.Problem{Reason: settings.PolicyInvalid, Message: err.Error()})
	} else {
		shown.Settings = described
	}
	return shown
}

func (p printer) shownPolicy(shown shownPolicy) {
	p.table("", slices.Concat([]row{{bold, []string{"KEY", "SOURCE", "VALUE"}}}, rowsOf(shown.Settings, normal, func(s policy.Setting) []string {
		return []string{s.Key, s.Source, s.Text()}
	})))
	p.configProblems(shown.Problems)
	p.list("Not seen", normal, shown.Unseen)
}

func (p printer) configProblems(problems []settings.Problem) {
	p.section("Settings that are not in force", rowsOf(problems, bad, func(problem settings.Problem) []string {
		return []string{string(problem.Reason), problem.Message}
	}))
}

// fileDiff is the JSON of `config diff`.
type fileDiff struct {
	checkedFile
	configdiff.ConfigChange
}

func newConfigDiff(shared *sharedFlags) *cobra.Command {
	cmd := newClientCommand(shared, time.Minute, &cobra.Command{
		Use:   "diff FILE",
		Short: "Show which tenants and twins a config file would change",
		Long: "Show which tenants and twins a config file would change in place of the one in force, and write nothing.\n" +
			"Exits with 2 if it is not valid, an override matches no tenant, or a key or a Service would be refused.",
		Example: "  kvfleet config diff config.yaml",
		Args:    wantArgs(1, 1),
	})
	cmd.ValidArgsFunction = nil // the shell completes file names
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		proposed, checked, err := loadFile(policy.Sources{File: args[0]})
		if err != nil {
			return err
		} else if proposed == nil {
			return cmd.show(checked, true, func(p printer) { p.checkedFile(checked) })
		}
		return cmd.with(func(ctx context.Context, c *fleetclient.Client) error {
			if err := cmd.requireSettings(); err != nil {
				return err
			}
			var scope settings.Flags
			if cmd.published != nil {
				scope = cmd.published.Flags
			}
			change, err := configdiff.ReadConfigChange(ctx, c, proposed.File, scope, cmd.namespace)
			if err != nil {
				return err
			}
			change.Unseen = append(change.Unseen, cmd.assumed...)
			return cmd.show(fileDiff{checked, change}, change.Troubled(), func(p printer) { p.configChange(change) })
		})
	}
	return cmd.Command
}

func (p printer) configChange(change configdiff.ConfigChange) {
	for _, t := range change.Tenants {
		p.linef(bold, "%s", t.Tenant)
		for _, key := range t.Keys {
			p.linef(normal, "  %s: %s -> %s", key.Key, key.From, key.To)
		}
		p.table("  ", rowsOf(t.Problems, bad, oneCell))
		for _, twin := range t.Twins {
			p.linef(normal, "  Service %s (twin %s)", twin.Service, twin.Twin)
			if !twin.Compared {
				p.linef(warning, "    may change")
			}
			p.table("    ", slices.Concat(rowsOf(twin.Changes, normal, changeCells), rowsOf(twin.Refusals, bad, findingCells), rowsOf(twin.Notes, warning, findingCells)))
		}
		p.blank()
	}
	p.linef(normal, "%s would change, and %d would not.", count(len(change.Tenants), "tenant"), change.Unchanged)
	p.list("Overrides that match nothing", bad, change.Unmatched)
	p.list("Needs a restart", warning, change.NeedsRestart)
	p.list("Not seen", normal, change.Unseen)
}
