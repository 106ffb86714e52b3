use proptest::proptest;

use super::*;

const ID: &str = "3f9a1c0de4b5a6978877665544332211ffeeddccbbaa00998877665544332211";
const UID: &str = "0b1f6a52-7c1e-4d0a-9b55-2f6c3d9e8a71";

/// A path, then its unit, service, container and pod; `-` is none. `U_D` is `UID` as slices spell it.
const FORMS: &str = "
    /                                                                        - - - -
    /init.scope                                                              init.scope - - -
    /system.slice                                                            - - - -
    /system.slice/nginx.service                                              nginx.service nginx - -
    /system.slice/systemd-udevd.service/udev                                 systemd-udevd.service systemd-udevd - -
    /system.slice/system-postgresql.slice/postgresql@15-main.service         postgresql@15-main.service postgresql - -
    /system.slice/_cpu.service                                               cpu.service cpu - -
    /user.slice/user-1000.slice/session-3.scope                              session-3.scope - - -
    /user.slice/user-1000.slice/user@1000.service/app.slice/sync.service     sync.service sync - -
    /docker/ID                                                               - - ID -
    /system.slice/docker-ID.scope                                            docker-ID.scope - ID -
    /system.slice/docker.service/docker/ID                                   docker.service - ID -
    /system.slice/docker-ID.scope/system.slice/cron.service                  cron.service cron ID -
    /user.slice/user-1000.slice/user@1000.service/user.slice/docker-ID.scope docker-ID.scope - ID -
    /ecs/8f03e41243824aea923aca126495f665/ID                                 - - ID -
    /default/ID                                                              - - ID -
    /system.slice/nerdctl-ID.scope                                           nerdctl-ID.scope - ID -
    /machine.slice/libpod-ID.scope/container                                 libpod-ID.scope - ID -
    /machine.slice/libpod-conmon-ID.scope                                    libpod-conmon-ID.scope - - -
    /machine.slice/machine-libpod_pod_ID.slice                               - - - -
    /libpod_parent/libpod-ID                                                 - - ID -
    /system.slice/web.service/libpod-payload-ID                              web.service web ID -
    /kubepods/podUID/ID                                                      - - ID UID
    /kubepods/burstable/podUID                                               - - - UID
    /kubepods/besteffort/podUID/crio-ID                                      - - ID UID
    /kubepods.slice/kubepods-podU_D.slice/docker-ID.scope                    docker-ID.scope - ID UID
    /kubepods.slice/kubepods-podU_D.slice/crio-ID.scope/container            crio-ID.scope - ID UID
    /kubepods.slice/kubepods-podU_D.slice/crio-conmon-ID.scope               crio-conmon-ID.scope - - UID
    /kubepods.slice/kubepods-burstable.slice/kubepods-burstable-podU_D.slice/cri-containerd-ID.scope cri-containerd-ID.scope - ID UID
    /system.slice/containerd.service/kubepods-burstable-podU_D.slice:cri-containerd:ID containerd.service - ID UID
    /kubepods/pod5d41402abc4b2a76b9719d911017c592/ID                         - - ID 5d41402abc4b2a76b9719d911017c592
    /lxc.payload.web                                                         - - - -
    /podman/.service/docker-abc.scopes/IDff                                  - - - -
";

#[test]
fn paths_give_their_unit_service_container_and_pod() {
    let forms = (FORMS.replace("U_D", &UID.replace('-', "_")))
        .replace("UID", UID)
        .replace("ID", ID);
    for line in forms.trim().lines() {
        let words: Vec<_> = line.split_whitespace().collect();
        let cgroup = Cgroup::parse(words[0]);
        let found = [
            &cgroup.path,
            &cgroup.unit,
            &cgroup.service,
            &cgroup.container_id,
            &cgroup.pod_uid,
        ];
        let found = found.map(|text| if text.is_empty() { "-" } else { &**text });
        assert_eq!(found.as_slice(), words);
    }
}

#[test]
fn a_pod_keeps_its_own_container_when_that_runs_another() {
    let inner = "e".repeat(64);
    let cgroup = Cgroup::parse(&format!("/kubepods/pod{UID}/{ID}/docker/{inner}"));
    assert_eq!(&*cgroup.container_id, inner);
    assert_eq!(&*cgroup.pod_container_id, ID);

    // A cluster whose nodes are containers.
    let cgroup = Cgroup::parse(&format!("/docker/{inner}/kubelet/kubepods/pod{UID}/{ID}"));
    assert_eq!(&*cgroup.pod_container_id, ID);
}

#[test]
fn cgroups_are_bounded_and_kept_while_the_kernel_would_not_resend_them() {
    let mut cgroups = Cgroups::default();
    let count = |cgroups: &mut Cgroups| cgroups.find(0..100_000, 0).len();
    (0..100_000).for_each(|id| cgroups.insert(id, "/a", 0));
    assert_eq!(count(&mut cgroups), MAX_BYTES.div_ceil(ENTRY_BYTES + 2));

    let period = 1 << CGROUP_RESEND_BITS;
    cgroups.insert(7, "/a", 2 * period);
    cgroups.release(period);
    assert!(count(&mut cgroups) > 1);
    cgroups.release(3 * period);
    assert_eq!(count(&mut cgroups), 1);
    cgroups.insert(99_999, "/b", 3 * period);
    assert_eq!(count(&mut cgroups), 2);
}

proptest! {
    #[test]
    fn any_path_is_its_own_label(path in r"(/|pod|-|:|_|@|\.slice|\.scope|\.service|[0-9a-f]{32}|\PC){0,12}") {
        assert_eq!(&*Cgroup::parse(&path).path, path);
    }
}
