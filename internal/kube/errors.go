package kube

import (
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// Raced reports whether a write failed only because the cache was a step behind.
func Raced(err error) bool {
	return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err)
}

// MayHaveLanded reports whether a write that returned err could take effect all the same.
func MayHaveLanded(err error) bool {
	_, answered := errors.AsType[*apierrors.StatusError](err)
	undecided := apierrors.IsTimeout(err) || apierrors.IsAlreadyExists(err) || apierrors.IsUnexpectedServerError(err)
	return err != nil && (!answered || undecided)
}
