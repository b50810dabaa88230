package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/kvfleet/kvfleet/internal/cli/configdiff"
	"github.com/kvfleet/kvfleet/internal/cli/fleetclient"
	"github.com/kvfleet/kvfleet/internal/policy"
	"github.com/kvfleet/kvfleet/internal/policy/yamldoc"
	"github.com/kvfleet/kvfleet/internal/settings"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

const proposedFilesHelp = "Each FILE is a config file, a Helm values file, or TenantPolicy manifests.\n"

func newConfig(shared *sharedFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "config",
		Short: "Check settings, show a tenant's policy, or show what new settings would change",
		Args:  cobra.NoArgs,
		// Without RunE, a mistyped subcommand would succeed.
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(newConfigCheck(shared), newConfigShow(shared), newConfigDiff(shared))
	return cmd
}

// checkResult is the JSON of `config check`, and of `config diff` if a file is not valid.
type checkResult struct {
	// File is the first of Files.
	File     string   `json:"file"`
	Files    []string `json:"files"`
	Valid    bool     `json:"valid"`
	Problems []string `json:"problems"`
}

func (r *checkResult) addProblems(problems ...string) {
	r.Problems = append(r.Problems, problems...)
	r.Valid = len(r.Problems) == 0
}

// readProposal fails if a file cannot be read. A file that is not valid is a problem in the result.
func readProposal(paths []string) (*policy.Proposal, checkResult, error) {
	proposal := &policy.Proposal{}
	result := checkResult{File: paths[0], Files: paths, Valid: true, Problems: []string{}}
	for _, path := range paths {
		if path == "" {
			return nil, result, errors.New("the name of a file is empty")
		}
		data, err := yamldoc.ReadFile(path)
		if err != nil {
			return nil, result, err
		}
		if err := proposal.Add(path, data); err != nil {
			result.addProblems(err.Error())
		}
	}
	return proposal, result, nil
}

func (p printer) checkResult(result checkResult) {
	for _, problem := range result.Problems {
		p.linef(bad, "%s", problem)
	}
	if result.Valid {
		for _, file := range result.Files {
			p.linef(good, "%s is valid", file)
		}
	}
}

func newConfigCheck(shared *sharedFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check FILE...",
		Short: "Check a config file, Helm values or TenantPolicies, with no cluster",
		Long: "Check files with no cluster: each by itself, and then together with the file of --cloud-config.\n" +
			proposedFilesHelp + "Exits with 2 if they are not valid.",
		Example: "  kvfleet config check config.yaml\n  kvfleet config check values.yaml policies/*.yaml",
		Args:    wantArgs(1, math.MaxInt),
	}
	var output format
	output.register(cmd)
	leaseNamespace := cmd.Flags().String("lease-namespace", "",
		"namespace of kvfleet's Leases; a TenantPolicy in any other is then a problem")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		result, err := checkFiles(args, shared.sources, *leaseNamespace)
		if err != nil {
			return err
		}
		return output.show(cmd.OutOrStdout(), result, !result.Valid, func(p printer) { p.checkResult(result) })
	}
	return cmd
}

// checkFiles checks the files, and then the policies that they give together with the other sources.
func checkFiles(paths []string, sources policy.Sources, leaseNamespace string) (checkResult, error) {
	proposal, result, err := readProposal(paths)
	if err != nil {
		return result, err
	}
	if proposal.File != nil {
		sources.File = ""
	}
	base, err := policy.Load(sources)
	if _, unreadable := errors.AsType[*fs.PathError](err); unreadable {
		return result, err
	}
	if err != nil {
		result.addProblems(err.Error())
	}
	if leaseNamespace != "" {
		result.addProblems(proposal.RemoveMisplaced(leaseNamespace)...)
	}
	if result.Valid {
		for _, fault := range proposal.ApplyTo(*base).Faults() {
			result.addProblems(fmt.Sprintf("%s: %v", strings.Join(paths, ", "), fault))
		}
	}
	return result, nil
}

// shownPolicy is the JSON of `config show`.
type shownPolicy struct {
	Tenant   string           `json:"tenant"`
	Settings []policy.Setting `json:"settings"`
	// Problems lists the settings that are not in force, for any tenant, and why this tenant has no valid policy.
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
		if err != nil {
			return err
		}
		if err := cmd.requireSettings(); err != nil {
			return err
		}
		shown := cmd.policyOf(c.Config, id)
		return cmd.show(shown, len(shown.Problems) > 0, func(p printer) { p.shownPolicy(shown) })
	})
	return cmd.Command
}

func (cmd *clientCommand) policyOf(config *policy.Settings, id tenant.ID) shownPolicy {
	shown := shownPolicy{
		Tenant:   id.String(),
		Settings: []policy.Setting{},
		Problems: []settings.Problem{},
		Unseen:   append([]string{}, cmd.assumed...),
	}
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
	header := []row{{bold, []string{"KEY", "SOURCE", "VALUE"}}}
	keys := rowsOf(shown.Settings, normal, func(s policy.Setting) []string {
		return []string{s.Key, s.Source, s.Text()}
	})
	p.table("", slices.Concat(header, keys))
	p.configProblems(shown.Problems)
	p.list("Not seen", normal, shown.Unseen)
}

func (p printer) configProblems(problems []settings.Problem) {
	p.section("Settings that are not in force", rowsOf(problems, bad, func(problem settings.Problem) []string {
		return []string{string(problem.Reason), problem.Message}
	}))
}

// diffResult is the JSON of `config diff`.
type diffResult struct {
	checkResult
	configdiff.Result
}

func newConfigDiff(shared *sharedFlags) *cobra.Command {
	cmd := newClientCommand(shared, time.Minute, &cobra.Command{
		Use:   "diff FILE...",
		Short: "Show which tenants and twins a config file, Helm values or TenantPolicies would change",
		Long: "Show which tenants and twins would change if the files were applied, and write nothing.\n" +
			proposedFilesHelp +
			"Exits with 2 if a file is not valid, an override or TenantPolicy would have no effect, or a key or a\n" +
			"Service would be refused.",
		Example: "  kvfleet config diff values.yaml\n  kvfleet config diff policies/team-a.yaml",
		Args:    wantArgs(1, math.MaxInt),
	})
	cmd.ValidArgsFunction = nil // the shell completes file names
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		proposal, checked, err := readProposal(args)
		if err != nil {
			return err
		}
		if !checked.Valid {
			return cmd.show(checked, true, func(p printer) { p.checkResult(checked) })
		}
		return cmd.with(func(ctx context.Context, c *fleetclient.Client) error {
			if err := cmd.requireSettings(); err != nil {
				return err
			}
			var scope settings.Flags
			if cmd.published != nil {
				scope = cmd.published.Flags
			}
			result, err := configdiff.Compare(ctx, c, proposal, scope, cmd.namespace)
			if err != nil {
				return err
			}
			result.Unseen = append(result.Unseen, cmd.assumed...)
			return cmd.show(diffResult{checked, result}, result.HasProblems(), func(p printer) { p.configDiff(result) })
		})
	}
	return cmd.Command
}

func (p printer) configDiff(result configdiff.Result) {
	for _, t := range result.Tenants {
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
			p.table("    ", slices.Concat(
				rowsOf(twin.Changes, normal, changeCells),
				rowsOf(twin.Refusals, bad, findingCells),
				rowsOf(twin.Notes, warning, findingCells),
			))
		}
		p.blank()
	}
	p.linef(normal, "%s would change, and %d would not.", count(len(result.Tenants), "tenant"), result.Unchanged)
	p.list("Overrides that match nothing", bad, result.Unmatched)
	p.list("In the wrong namespace", bad, result.Misplaced)
	p.list("Needs a restart", warning, result.NeedsRestart)
	p.list("Not seen", normal, result.Unseen)
}
