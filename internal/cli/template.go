package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/cli-runtime/pkg/printers"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/internal/claimtemplate"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/resize"
	"github.com/platter-csi/platter/internal/state"
)

const updateTemplateUsage = "Also make the StatefulSet's volumeClaimTemplates agree with its PVCs. No pod restarts."

// templateUpdate is what --update-template does to one StatefulSet.
type templateUpdate struct {
	Namespace string                 `json:"namespace"`
	Name      string                 `json:"name"`
	Changes   []claimtemplate.Change `json:"changes"`
	// Owner is set if the changes are only printed, since they have to be made there.
	Owner string `json:"owner,omitempty"`
	// Resumes is set if an earlier update was cut short, and is completed first.
	Resumes bool `json:"resumes,omitempty"`
}

func (u templateUpdate) key() client.ObjectKey {
	return client.ObjectKey{Namespace: u.Namespace, Name: u.Name}
}

// withSavedSets returns the state as it will be once the targets' interrupted updates have been completed.
func (o *options) withSavedSets(ctx context.Context, s *state.State, targets []kube.Ref) (*state.State, error) {
	cluster, err := o.client()
	if err != nil {
		return nil, err
	}
	objects := s.Objects
	for _, target := range targets {
		if target.Kind != kube.KindStatefulSet {
			return nil, errors.New("--update-template is for a whole StatefulSet; name it as statefulset/NAME")
		}
		saved, err := claimtemplate.Unfinished(ctx, cluster, client.ObjectKey{Namespace: target.Namespace, Name: target.Name})
		if err != nil {
			return nil, err
		} else if saved != nil {
			objects.StatefulSets = append(slices.DeleteFunc(slices.Clone(objects.StatefulSets),
				func(set appsv1.StatefulSet) bool { return kube.RefTo(kube.KindStatefulSet, &set) == target }), *saved)
		}
	}
	return state.New(objects, s.Cloud), nil
}

// planTemplates takes a state from withSavedSets, and by name the PVCs as the command will leave them.
// It refuses now whatever would stop the update later.
func (o *options) planTemplates(
	ctx context.Context, s *state.State, targets []kube.Ref,
	changed map[string]*corev1.PersistentVolumeClaim, ownersPaused bool,
) ([]templateUpdate, error) {
	cluster, err := o.client()
	if err != nil {
		return nil, err
	}
	updates := []templateUpdate{}
	for i, target := range targets {
		set := s.StatefulSet(target.Namespace, target.Name)
		if set == nil {
			return nil, fmt.Errorf("there is no statefulset %q in namespace %q", target.Name, target.Namespace)
		}
		// A saved StatefulSet has no UID yet.
		u := templateUpdate{Namespace: set.Namespace, Name: set.Name, Resumes: set.UID == ""}
		u.Changes = orEmpty(resize.TemplateChanges(s, set, changed))
		if (len(u.Changes) == 0 && !u.Resumes) || slices.Index(targets, target) < i {
			continue
		}
		if !ownersPaused && len(u.Changes) > 0 {
			u.Owner = claimtemplate.Owner(set)
		}
		if u.Owner == "" && !u.Resumes {
			if err := claimtemplate.Check(ctx, cluster, u.key(), u.Changes); err != nil {
				return nil, err
			}
		}
		updates = append(updates, u)
	}
	return updates, nil
}

func (p *page) templateUpdates(updates []templateUpdate) {
	for _, u := range updates {
		if u.Resumes {
			p.line("An earlier update of StatefulSet %s was cut short. It is completed from its ConfigMap.", u.Name)
		}
		if len(u.Changes) == 0 {
			continue
		}
		if u.Owner != "" {
			p.line("StatefulSet %s is left as it is, because %s owns it. Make this change there:",
				u.Name, printers.EscapeTerminal(u.Owner))
		} else {
			p.line("StatefulSet %s is deleted without its pods and PVCs, and created again with this change. "+
				"Make it in your manifest too:", u.Name)
		}
		for _, change := range u.Changes {
			p.line("  %s", change)
		}
		if u.Owner != "" {
			p.line("Kubernetes refuses that as an update. If the owner does not replace the StatefulSet itself, "+
				"pause it and run:\n  kubectl platter resize statefulset/%s -n %s --update-template --owners-paused",
				u.Name, u.Namespace)
		}
	}
}

func (o *options) resumeTemplates(ctx context.Context, updates []templateUpdate) error {
	cluster, err := o.client()
	for _, u := range updates {
		if err == nil && u.Resumes {
			err = claimtemplate.Resume(ctx, cluster, u.key())
		}
	}
	return err
}

func (o *options) applyTemplates(ctx context.Context, updates []templateUpdate) error {
	cluster, err := o.client()
	if err != nil {
		return err
	}
	for _, u := range updates {
		if u.Owner != "" {
			continue
		}
		if len(u.Changes) > 0 {
			if err := claimtemplate.Update(ctx, cluster, u.key(), u.Changes); err != nil {
				return err
			}
		}
		o.say("StatefulSet %s has its new volumeClaimTemplates.", u.Name)
	}
	return nil
}
