package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/cli-runtime/pkg/printers"

	"github.com/platter-csi/platter/internal/doctor"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/state"
	"github.com/platter-csi/platter/pkg/cloud"
)

type doctorResult struct {
	Findings  []doctor.Finding `json:"findings"`
	Unchecked []string         `json:"unchecked"`
}

func newDoctorCommand(o *options) *cobra.Command {
	c := &inspector{options: o}
	cmd := &cobra.Command{
		Use:   "doctor [pvc/NAME | pod/NAME | statefulset/NAME]...",
		Short: "Say what is wrong with storage, whether the data is safe, and what to do next",
		Long: `Say what is wrong with storage, whether the data is safe, and what to do next.
Without an argument, examine the namespace and the classes that it uses. Nothing is changed.

Exits with 1 if there is a problem, with 3 if none was found but something could not be
checked, with 2 on an error, and otherwise with 0.`,
		Example: `  # Why is this pod Pending?
  kubectl platter doctor pod/db-0 -n shop

  # Check the whole cluster from a pipeline that has no Google credentials
  kubectl platter doctor -A --skip cloud -o json`,
		ValidArgsFunction: o.completeTarget(replicaKinds...),
		RunE:              func(cmd *cobra.Command, args []string) error { return c.doctor(cmd.Context(), args) },
	}
	c.addFlags(cmd)
	return cmd
}

func (c *inspector) doctor(ctx context.Context, args []string) error {
	namespace, err := c.namespace()
	var targets []kube.Ref
	if err == nil && len(args) > 0 {
		targets, err = c.targets(args)
	}
	if err != nil {
		return err
	}
	var scope *doctor.Scope
	read, err := c.inspect(ctx, doctor.Kinds, func(s *state.State) (pods []*corev1.Pod, err error) {
		if err := checkNamespace(s, namespace); err != nil {
			return nil, err
		}
		if scope, err = doctor.NewScope(s, namespace, targets); err != nil {
			return nil, fmt.Errorf("%w; check the name, and -n", err)
		}
		return scope.Pods(), nil
	})
	if err != nil {
		return err
	}
	result := doctorResult{orEmpty(doctor.Diagnose(read.State, scope, read.usage)), read.unchecked}
	for i := range result.Findings {
		result.Findings[i].Next.Command = c.inThisCluster(result.Findings[i].Next.Command)
	}
	if err := c.print(result, func(p *page) { p.diagnosis(result, describeScope(namespace, targets)) }); err != nil {
		return err
	}
	return read.outcome(slices.ContainsFunc(result.Findings, func(f doctor.Finding) bool {
		return f.Severity == doctor.Problem
	}))
}

// inThisCluster repeats the flags that chose the cluster and the cloud, or a pasted command would change another.
func (o *options) inThisCluster(command string) string {
	repeat := func(flag, value string) {
		if value != "" {
			command += " --" + flag + " '" + strings.ReplaceAll(value, "'", `'\''`) + "'"
		}
	}
	if strings.HasPrefix(command, "kubectl ") {
		repeat("kubeconfig", *o.kube.KubeConfig)
		repeat("context", *o.kube.Context)
		repeat("cluster", *o.kube.ClusterName)
		repeat("server", *o.kube.APIServer)
	}
	if strings.HasPrefix(command, "kubectl platter ") {
		repeat("project", o.project)
		repeat("compute-endpoint", o.computeEndpoint)
		if o.driverName != cloud.DefaultDriverName {
			repeat("driver-name", o.driverName)
		}
	}
	return command
}

func describeScope(namespace string, targets []kube.Ref) string {
	switch {
	case len(targets) == 1:
		return "for " + targets[0].String()
	case len(targets) > 1:
		return fmt.Sprintf("for the %d objects named in namespace %s", len(targets), namespace)
	case namespace != "":
		return "in namespace " + namespace
	}
	return "in all namespaces"
}

func (p *page) diagnosis(result doctorResult, where string) {
	colours := map[doctor.Severity]colour{doctor.Problem: red, doctor.Warning: yellow, doctor.Note: green}
	counts := map[doctor.Severity]int{}
	for _, f := range result.Findings {
		counts[f.Severity]++
		data := string(f.Data.Safety)
		if f.Data.Detail != "" {
			data += ": " + f.Data.Detail
		}
		p.line("%s %s (%s)", p.paint(colours[f.Severity], strings.ToUpper(string(f.Severity))), f.Object, f.Code)
		p.line("%s", printers.EscapeTerminal(fmt.Sprintf("  Cause  %s\n  Data   %s\n  Next   %s\n         %s\n",
			f.Cause, data, f.Next.Advice, f.Next.Command)))
	}
	problems, warnings := counts[doctor.Problem], ""
	if n := counts[doctor.Warning]; n > 0 {
		warnings = " and " + count(n, "warning")
	}
	switch {
	case problems > 0:
		p.line("%s%s %s.", count(problems, "storage problem"), warnings, where)
	case len(result.Unchecked) > 0:
		p.line("Not everything could be checked %s. The rest has no problem%s.", where, warnings)
	default:
		p.line("No storage problems%s %s.", warnings, where)
	}
	p.notChecked(result.Unchecked)
}
