package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/printers"

	"github.com/platter-csi/platter/internal/doctor"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/state"
)

var doctorKinds = []kube.Kind{kube.KindPod, kube.KindClaim, kube.KindStatefulSet}

type doctorResult struct {
	Findings  []doctor.Finding `json:"findings"`
	Unchecked []string         `json:"unchecked"`
}

func newDoctorCommand(o *options) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor [pod/NAME | pvc/NAME | statefulset/NAME]",
		Short: "Say why a claim or its pod is stuck, whether the data is safe, and what to do next",
		Long: `Say why a claim or its pod is stuck, whether the data is safe, and what to do next.
Without an argument, examine the whole namespace and every storage class. Nothing is changed.

Exits with 1 if there is a problem, 0 if there are at most warnings and notes, and 2 on an error.`,
		Example: `  # Why is this pod Pending?
  kubectl platter doctor pod/db-0 -n shop

  # Check the whole cluster from a pipeline
  kubectl platter doctor -A -o json`,
		Args:              cobra.MaximumNArgs(2),
		ValidArgsFunction: o.completeTarget(doctorKinds...),
		RunE:              func(cmd *cobra.Command, args []string) error { return o.doctor(cmd.Context(), args) },
	}
	o.addAllNamespacesFlag(cmd)
	o.addOutputFlag(cmd)
	return cmd
}

func (o *options) doctor(ctx context.Context, args []string) (err error) {
	var target kube.Ref
	if len(args) > 0 {
		target, err = o.target(args, doctorKinds...)
	} else {
		target.Namespace, err = o.namespace()
	}
	if err != nil {
		return err
	}
	s, unchecked, err := o.load(ctx)
	if err != nil {
		return err
	}
	if err := checkNamespace(s, target.Namespace); err != nil {
		return err
	}
	findings, err := doctor.Diagnose(s, target)
	if err != nil {
		return fmt.Errorf("%w; check the name, and -n", err)
	}
	for i := range findings {
		findings[i].Next.Command = o.inThisCluster(findings[i].Next.Command)
	}
	result := doctorResult{orEmpty(findings), orEmpty(unchecked)}
	if err := o.print(result, func(p *page) { p.diagnosis(target, result) }); err != nil {
		return err
	}
	return foundIf(slices.ContainsFunc(findings, func(f doctor.Finding) bool { return f.Severity == doctor.Problem }))
}

// checkNamespace keeps a mistyped namespace from passing as a healthy one. "" is all of them.
func checkNamespace(s *state.State, namespace string) error {
	for i := range s.Namespaces {
		if namespace == "" || s.Namespaces[i].Name == namespace {
			return nil
		}
	}
	return fmt.Errorf("there is no namespace %q; kubectl get namespaces lists them", namespace)
}

// inThisCluster repeats the flags that chose the cluster, or a pasted command would change another.
func (o *options) inThisCluster(command string) string {
	if !strings.HasPrefix(command, "kubectl ") {
		return command
	}
	for _, flag := range [][2]string{
		{"kubeconfig", *o.kube.KubeConfig}, {"context", *o.kube.Context}, {"cluster", *o.kube.ClusterName}, {"server", *o.kube.APIServer},
	} {
		if flag[1] != "" {
			command += " --" + flag[0] + " '" + strings.ReplaceAll(flag[1], "'", `'\''`) + "'"
		}
	}
	return command
}

func (p *page) diagnosis(target kube.Ref, result doctorResult) {
	colours := map[doctor.Severity]colour{doctor.Problem: red, doctor.Warning: yellow, doctor.Note: green}
	counts := map[doctor.Severity]int{}
	for _, f := range result.Findings {
		counts[f.Severity]++
		data := string(f.Data.Safety)
		if f.Data.Detail != "" {
			data += ": " + f.Data.Detail
		}
		p.line("%s %s (%s)", p.paint(colours[f.Severity], strings.ToUpper(string(f.Severity))), f.Object, f.Code)
		p.line("%s", printers.EscapeTerminal(fmt.Sprintf("  Cause  %s\n  Data   %s\n  Next   %s\n         %s\n", f.Cause, data, f.Next.Advice, f.Next.Command)))
	}
	where := "in all namespaces"
	if target.Kind != "" {
		where = "for " + target.String()
	} else if target.Namespace != "" {
		where = "in namespace " + target.Namespace
	}
	problems := count(counts[doctor.Problem], "storage problem")
	if counts[doctor.Problem] == 0 {
		problems = "No storage problems"
	}
	if warnings := counts[doctor.Warning]; warnings > 0 {
		problems += " and " + count(warnings, "warning")
	}
	p.line("%s %s.", problems, where)
	p.notChecked(result.Unchecked)
}
