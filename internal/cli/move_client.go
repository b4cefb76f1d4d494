package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/cli-runtime/pkg/printers"
	"k8s.io/client-go/gentype"
	"k8s.io/client-go/rest"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/kube"
)

const (
	followInterval = 300 * time.Millisecond
	// answerPatience is how long the controller may be silent before the user is told.
	answerPatience = 30 * time.Second
)

// moveClient works on the moves of one namespace.
type moveClient struct {
	*options
	*gentype.ClientWithList[*v1alpha1.VolumeMove, *v1alpha1.VolumeMoveList]
}

func (o *options) moves(namespace string) (moveClient, error) {
	config, err := o.restConfig()
	if err != nil {
		return moveClient{}, err
	}
	scheme := runtime.NewScheme()
	if err := v1alpha1.AddToScheme(scheme); err != nil {
		return moveClient{}, err
	}
	config.APIPath, config.GroupVersion = "/apis", &v1alpha1.GroupVersion
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	client, err := rest.RESTClientFor(config)
	return moveClient{o, gentype.NewClientWithList(v1alpha1.VolumeMoves.Resource, client, runtime.NewParameterCodec(scheme), namespace,
		func() *v1alpha1.VolumeMove { return &v1alpha1.VolumeMove{} },
		func() *v1alpha1.VolumeMoveList { return &v1alpha1.VolumeMoveList{} })}, err
}

func newMove(namespace string, spec v1alpha1.VolumeMoveSpec) *v1alpha1.VolumeMove {
	return &v1alpha1.VolumeMove{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, GenerateName: strings.TrimRight(fmt.Sprintf("%.50s", spec.Claims[0]), ".") + "-"}, Spec: spec}
}

// checkInstalled fails if the cluster has no such kind, or the user no right to it.
func (c moveClient) checkInstalled(ctx context.Context) error {
	_, err := c.list(ctx, metav1.ListOptions{Limit: 1})
	return err
}

func (c moveClient) list(ctx context.Context, opts metav1.ListOptions) ([]v1alpha1.VolumeMove, error) {
	list, err := c.List(ctx, opts)
	if apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("the cluster has no VolumeMoves; install the recovery controller with the chart's recovery.enabled=true (%w)", err)
	} else if err != nil {
		return nil, err
	}
	return list.Items, nil
}

func (c moveClient) begin(ctx context.Context, move *v1alpha1.VolumeMove) (*v1alpha1.VolumeMove, error) {
	move, err := c.Create(ctx, move, metav1.CreateOptions{})
	if err == nil {
		c.say("Created volumemove/%s. It goes on if this command is interrupted.", move.Name)
	}
	return move, err
}

// find returns the open move that has this name, or with pvc/NAME that claim.
func (c moveClient) find(ctx context.Context, args []string) (*v1alpha1.VolumeMove, error) {
	name := strings.TrimPrefix(tidy(strings.Join(args, "/")), "volumemove/")
	matches := func(m v1alpha1.VolumeMove) bool { return m.Name == name }
	if strings.Contains(name, "/") {
		claim, err := c.target(args, kube.KindClaim)
		if err != nil {
			return nil, err
		}
		matches = func(m v1alpha1.VolumeMove) bool {
			return m.Holds(claim.Name) || slices.Contains(m.Spec.Claims, claim.Name)
		}
	}
	moves, err := c.list(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	moves = slices.DeleteFunc(moves, func(m v1alpha1.VolumeMove) bool { return m.Status.Phase.Final() || !matches(m) })
	switch len(moves) {
	case 0:
		return nil, fmt.Errorf("%.80q matches no open move; kubectl get volumemoves -n %s lists the moves, ended ones too. Give a move's name, or pvc/NAME", name, c.GetNamespace())
	case 1:
		return &moves[0], nil
	}
	return nil, fmt.Errorf("%.80q has %d open moves; name one of those that kubectl get volumemoves -n %s lists", name, len(moves), c.GetNamespace())
}

// edit sets fields of the spec. A nil value clears one.
func (c moveClient) edit(ctx context.Context, move *v1alpha1.VolumeMove, spec map[string]any) (*v1alpha1.VolumeMove, error) {
	patch, err := json.Marshal(map[string]any{"metadata": map[string]any{"uid": move.UID}, "spec": spec})
	if err != nil {
		return nil, err
	}
	return c.Patch(ctx, move.Name, types.MergePatchType, patch, metav1.PatchOptions{})
}

// follow prints the move's progress until it is over, or done accepts the controller's answer to the latest spec.
func (c moveClient) follow(ctx context.Context, move *v1alpha1.VolumeMove, done func(v1alpha1.VolumeMoveStatus) bool) (v1alpha1.VolumeMoveStatus, error) {
	began, status, shown := time.Now(), move.Status, ""
	err := wait.PollUntilContextCancel(ctx, followInterval, true, func(ctx context.Context) (bool, error) {
		latest, err := c.Get(ctx, move.Name, metav1.GetOptions{})
		if err != nil {
			return false, err
		}
		status = latest.Status
		answered := status.ObservedGeneration >= move.Generation || status.Phase.Final()
		line := strings.TrimSuffix(string(status.Phase)+": "+status.Message, ": ")
		if !answered && time.Since(began) > answerPatience {
			line = "No answer yet; check that platter-recovery is running"
		} else if !answered {
			line = shown
		}
		if line != shown {
			c.say("%7s  %s", time.Since(began).Round(time.Second), printers.EscapeTerminal(line))
			shown = line
		}
		return answered && (status.Phase.Final() || done(status)), nil
	})
	switch {
	case apierrors.IsNotFound(err) && move.DeletionTimestamp != nil:
		return v1alpha1.VolumeMoveStatus{}, nil // it was only kept until it had ended
	case err != nil:
		return status, fmt.Errorf("stopped following move %s, which kubectl get volumemove -n %s still shows: %w", move.Name, move.Namespace, err)
	}
	return status, nil
}

// followToMoved returns errFound if the move ended, or needs its owners paused, before the pod was back.
func (c moveClient) followToMoved(ctx context.Context, move *v1alpha1.VolumeMove) error {
	status, err := c.follow(ctx, move, func(s v1alpha1.VolumeMoveStatus) bool {
		return s.Phase == v1alpha1.Moved || s.Reason == v1alpha1.PauseOwners
	})
	if err != nil || status.Phase != v1alpha1.Moved {
		return cmp.Or(err, foundIf(status.Phase != v1alpha1.Finished))
	}
	if move.Spec.OwnersPaused {
		c.say("Resume what you paused.")
	}
	c.say("The old disks are kept until: kubectl platter move finish %s -n %s", move.Name, move.Namespace)
	return nil
}
