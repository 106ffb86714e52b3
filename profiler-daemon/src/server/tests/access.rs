use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::sync::Arc;

use tonic::{Code, Request};
use tonic_health::pb::health_client::HealthClient;
use tonic_health::pb::{HealthCheckRequest, health_check_response};

use super::{ProfilerClient, Running, addresses_in, get};
use crate::server::caller::CallerRole;
use crate::server::listen::{Peer, PeerCredentials};
use crate::server::{Grant, Grantee, Listeners, Token, access, wire};

const PAST: &str = "/debug/pprof/profile?since=1m";

#[tokio::test]
async fn tcp_needs_the_token_in_a_header_or_the_url() {
    let running = Running::start().await;
    let (address, token) = (running.addresses.listen, running.token());
    assert_eq!(token.len(), 64);
    assert_eq!(
        fs::metadata(running.token_file()).unwrap().mode() & 0o777,
        0o600
    );
    for wrong in [
        "",
        "&token=",
        &format!("&token={}", &token[..63]),
        &format!("&token={token}0"),
    ] {
        let reply = get(address, &format!("{PAST}{wrong}"), "").await;
        assert_eq!(reply.status, 401);
        assert!(reply.head.contains("x-go-pprof") && reply.head.contains("text/plain"));
    }
    assert_eq!(
        get(address, "/metrics/../debug/pprof/profile", "")
            .await
            .status,
        401
    );
    assert_eq!(
        get(address, &format!("{PAST}&token={token}"), "")
            .await
            .status,
        200
    );
    assert_eq!(running.get(PAST).await.status, 200);

    let mut client = ProfilerClient::new(running.remote().await);
    let refused = client.status(wire::StatusRequest {}).await.unwrap_err();
    assert_eq!(refused.code(), Code::Unauthenticated);
    let mut request = Request::new(wire::StatusRequest {});
    (request.metadata_mut()).insert("authorization", format!("bearer {token}").parse().unwrap());
    assert_eq!(
        client.status(request).await.unwrap().into_inner().listen,
        address.to_string()
    );
}

#[tokio::test]
async fn a_changed_token_holds_at_once_and_an_empty_one_admits_nobody() {
    let running = Running::start().await;
    let status = async |token: &str| {
        get(
            running.addresses.listen,
            &format!("{PAST}&token={token}"),
            "",
        )
        .await
        .status
    };
    let old = running.token();
    fs::write(running.token_file(), "\u{feff}new\r\n").unwrap();
    assert_eq!([status(&old).await, status("new").await], [401, 200]);
    fs::write(running.token_file(), "\n").unwrap();
    assert_eq!([status("").await, status("new").await], [401, 401]);
    assert!(Token::open(&running.token_file(), "--token-file").is_err());
}

#[tokio::test]
async fn monitoring_needs_no_token_and_its_own_port_has_nothing_else() {
    let mut running = Running::start().await;
    let metrics = running.addresses.metrics_listen.unwrap();
    for address in [running.addresses.listen, metrics] {
        assert_eq!(get(address, "/healthz", "").await.text(), "ok\n");
        assert!(
            get(address, "/metrics", "")
                .await
                .text()
                .contains("\nprofiler_windows_total 0\n")
        );
    }
    assert_eq!(
        get(metrics, &format!("{PAST}&token={}", running.token()), "")
            .await
            .status,
        404
    );
    for service in ["", "profiler.v1.Profiler"] {
        let request = HealthCheckRequest {
            service: service.to_owned(),
        };
        let health = HealthClient::new(running.remote().await)
            .check(request)
            .await
            .unwrap();
        assert_eq!(
            health.get_ref().status(),
            health_check_response::ServingStatus::Serving
        );
    }
    running.end_sampling();
    assert_eq!(get(metrics, "/healthz", "").await.status, 503);
}

#[tokio::test]
async fn reflection_lists_the_service_without_a_token() {
    use tonic_reflection::pb::v1::server_reflection_client::ServerReflectionClient;
    use tonic_reflection::pb::v1::{ServerReflectionRequest, server_reflection_request};

    let running = Running::start().await;
    let list = server_reflection_request::MessageRequest::ListServices(String::new());
    let request = ServerReflectionRequest {
        host: String::new(),
        message_request: Some(list),
    };
    let mut client = ServerReflectionClient::new(running.remote().await);
    let answers = client
        .server_reflection_info(tokio_stream::once(request))
        .await;
    let answer = answers.unwrap().into_inner().message().await.unwrap();
    assert!(format!("{answer:?}").contains("profiler.v1.Profiler"));
}

#[tokio::test]
async fn on_the_socket_credentials_and_a_sound_file_of_grants_decide_whatever_the_token() {
    let running = Running::start().await;
    let token = Token::open(&running.token_file(), "--token-file").unwrap();
    let request = axum::extract::Request::builder().uri(format!("/?token={}", running.token()));
    let request = request.body(axum::body::Body::empty()).unwrap();
    let role = |uid, groups: &[u32]| {
        let (groups, pid) = (groups.to_vec(), None);
        let peer = Peer::Local(Arc::new(PeerCredentials { uid, groups, pid }));
        access::admit(&peer, &request, &running.daemon, &token).unwrap()
    };
    let own = rustix::process::geteuid().as_raw();
    let [granted, other] = [own + 1, own + 2];
    assert_eq!([role(0, &[]), role(own, &[])], [CallerRole::Root; 2]);
    assert_eq!(role(granted, &[7]), CallerRole::User(granted));

    let grants = [Grantee::User(granted), Grantee::Group(7)].map(|to| Grant {
        to,
        name: "a name".to_owned(),
    });
    let changed = running.daemon.grants.change(|all| {
        all.extend(grants.clone());
        Ok(())
    });
    changed.unwrap();
    assert_eq!(running.daemon.grants.list().unwrap(), grants);
    assert_eq!(
        [role(granted, &[]), role(other, &[3, 7])],
        [CallerRole::Granted; 2]
    );
    assert_eq!(role(other, &[granted]), CallerRole::User(other));

    let file = running.dir.path().join("grants");
    for (text, mode) in [
        ("group 7\n", 0o664),
        ("group 7\nuser alice\n", 0o644),
        ("group 7 a\ruser 8\r", 0o644),
    ] {
        fs::write(&file, text).unwrap();
        fs::set_permissions(&file, fs::Permissions::from_mode(mode)).unwrap();
        assert_eq!(role(other, &[7]), CallerRole::User(other));
    }
}

#[tokio::test]
async fn a_stale_socket_is_replaced_and_anything_else_in_the_way_is_left() {
    let dir = tempfile::tempdir().unwrap();
    let wanted = addresses_in(&dir);
    let complaint = async |wanted| format!("{:#}", Listeners::bind(&wanted).await.err().unwrap());

    let first = Listeners::bind(&wanted).await.unwrap();
    assert!(
        complaint(wanted.clone())
            .await
            .contains("socket is already in use")
    );
    let taken = complaint(first.addresses.clone()).await;
    assert!(taken.contains(&first.addresses.listen.to_string()) && taken.contains("--listen"));
    assert!(wanted.socket.exists());
    drop(first);
    assert!(!wanted.socket.exists());

    // Bound but never listening, so no child that another test forks can keep it alive.
    let stale = tokio::net::UnixSocket::new_stream().unwrap();
    stale.bind(&wanted.socket).unwrap();
    drop(stale);
    drop(Listeners::bind(&wanted).await.unwrap());

    fs::write(&wanted.socket, "precious").unwrap();
    assert!(complaint(wanted.clone()).await.contains("not a socket"));
    assert_eq!(fs::read(&wanted.socket).unwrap(), b"precious");
}
