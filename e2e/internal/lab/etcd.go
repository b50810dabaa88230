package lab

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
)

// etcd is one member that keeps its data in the lab's directory.
type etcd struct {
	lab                *Lab
	dir, address, peer string
	process            *Process
}

func (l *Lab) newEtcd() (*etcd, error) {
	e := &etcd{lab: l, dir: filepath.Join(l.Dir, l.Unique("etcd")), address: FreeAddress(), peer: FreeAddress()}
	return e, e.start()
}

func (e *etcd) url() string { return "http://" + e.address }

func (e *etcd) start() (err error) {
	e.process, err = e.lab.Spawn("etcd", e.lab.Binary("etcd"),
		"--data-dir="+e.dir, "--unsafe-no-fsync", "--log-level=warn",
		"--listen-client-urls="+e.url(), "--advertise-client-urls="+e.url(), "--listen-peer-urls=http://"+e.peer)
	if err != nil {
		return err
	}
	return awaitListener(e.lab.ctx, e.address)
}

// Backup is a copy of all that the infra cluster stored at one moment. It can be restored once.
type Backup struct{ dir string }

// BackUpInfra copies the data of the infra cluster, which goes on running. It needs OwnInfraEtcd.
func (l *Lab) BackUpInfra() (Backup, error) {
	if !l.options.OwnInfraEtcd {
		return Backup{}, errors.New("the infra cluster shares its etcd with the tenants: set OwnInfraEtcd")
	}
	e, backup := l.Infra.etcd, Backup{dir: filepath.Join(l.Dir, l.Unique("backup"))}
	e.process.Signal(syscall.SIGSTOP)
	defer e.process.Signal(syscall.SIGCONT)
	return backup, os.CopyFS(backup.dir, os.DirFS(e.dir))
}

// RestoreInfra stops the infra cluster and starts it again on a backup, so that its resource
// versions go back. The lab's own controllers and allocator start afresh.
func (l *Lab) RestoreInfra(backup Backup) error {
	s := l.Infra
	if s.controllers != nil {
		s.controllers.Kill()
	}
	if l.stopAllocator != nil {
		l.stopAllocator()
	}
	s.Kill()
	s.etcd.process.Kill()
	if err := os.RemoveAll(s.etcd.dir); err != nil {
		return err
	}
	s.etcd.dir = backup.dir
	if err := s.etcd.start(); err != nil {
		return err
	}
	if err := s.Start(); err != nil {
		return err
	}
	if s.controllers != nil {
		if err := s.startControllers(l.options.InfraControllers); err != nil {
			return err
		}
	}
	if l.stopAllocator != nil {
		return l.StartAllocator()
	}
	return nil
}
