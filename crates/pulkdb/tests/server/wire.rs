//! The protocol, byte by byte. Error codes are those that mongod gives for the same frames.

use std::io::{Read, Write};
use std::net::TcpStream;

use pulkdb::{Compressor, Config, Server};
use pulkdb_testkit::{Request, batch_of, parse};
use pulkdb_value::{Array, Document, Value, doc};
use pulkdb_wire::{Envelope, Format, Incoming, MAX_MESSAGE_SIZE, Packet};

use crate::support::{Commands, code_of, connect, cursor_id, is_closed, start};

const OP_MSG: i32 = 2013;
const NO_FLAGS: &[u8] = &[0; 4];

fn frame(opcode: i32, parts: &[&[u8]]) -> Vec<u8> {
    let payload = parts.concat();
    [[16 + payload.len() as i32, 7, 0, opcode].map(i32::to_le_bytes).concat(), payload].concat()
}

fn message(format: Format, compressor: Option<Compressor>, body: &str) -> Vec<u8> {
    Envelope { request_id: 7, format, compressor, ..Envelope::default() }
        .frame(&parse(body), &doc! {})
        .to_vec()
}

const fn flags(checksum: bool, more_to_come: bool, exhaust_allowed: bool) -> Format {
    Format::Message { checksum, more_to_come, exhaust_allowed }
}

fn send(server: &Server, bytes: &[u8]) -> TcpStream {
    let mut socket = connect(server).socket().try_clone().unwrap();
    socket.write_all(bytes).unwrap();
    socket
}

fn receive_frame(socket: &mut TcpStream) -> Vec<u8> {
    let mut frame = vec![0; 4];
    socket.read_exact(&mut frame).unwrap();
    frame.resize(u32::from_le_bytes(frame[..].try_into().unwrap()) as usize, 0);
    socket.read_exact(&mut frame[4..]).unwrap();
    frame
}

fn receive(socket: &mut TcpStream) -> (Packet, Document) {
    let packet = Packet::open(receive_frame(socket).into(), MAX_MESSAGE_SIZE).unwrap();
    let Incoming::Message(message) = packet.parse().unwrap() else { panic!("not an OP_MSG") };
    (packet, message.body)
}

/// An OP_REPLY's flags, cursor id and documents.
fn receive_legacy(socket: &mut TcpStream) -> (u8, i64, Vec<Document>) {
    let frame = receive_frame(socket);
    assert_eq!(frame[8..16], [7, 0, 0, 0, 1, 0, 0, 0]);
    let mut rest = bytes::Bytes::copy_from_slice(&frame[36..]);
    let documents = (0..frame[32]).map(|_| Document::parse_next(&mut rest).unwrap()).collect();
    (frame[16], i64::from_le_bytes(frame[20..28].try_into().unwrap()), documents)
}

fn ids(documents: &[Document]) -> Vec<i32> {
    documents.iter().map(|document| document.get("_id").as_exact_i32().unwrap()).collect()
}

#[test]
fn a_broken_frame_costs_only_its_connection() {
    let (server, mut bystander) = start(Config::in_memory());
    let ping = parse("{ping: 1, $db: 'admin'}");
    let mut wrong_checksum = message(flags(true, false, false), None, "{ping: 1, $db: 'admin'}");
    *wrong_checksum.last_mut().unwrap() ^= 1;
    let compressed =
        |size: i32, codec: u8| frame(2012, &[&OP_MSG.to_le_bytes(), &size.to_le_bytes(), &[codec, 1, 2, 3]]);
    for (what, bytes) in [
        ("a length of 2 GB", i32::MAX.to_le_bytes().to_vec()),
        ("a negative length", (-1_i32).to_le_bytes().to_vec()),
        ("a length below the header's", 15_i32.to_le_bytes().to_vec()),
        ("HTTP", b"GET / HTTP/1.1\r\n\r\n".to_vec()),
        ("an unknown opcode", frame(77, &[NO_FLAGS])),
        ("no flags", frame(OP_MSG, &[])),
        ("an unknown required flag", frame(OP_MSG, &[&[4, 0, 0, 0, 0], ping.as_bytes()])),
        ("a wrong checksum", wrong_checksum),
        ("an unknown codec", compressed(30, 9)),
        ("corrupt compressed data", compressed(30, 2)),
        ("a huge uncompressed size", compressed(i32::MAX, 1)),
    ] {
        assert!(is_closed(send(&server, &bytes)), "{what}");
        bystander.ok("admin", "{ping: 1}");
    }
}

#[test]
fn bad_contents_get_an_error_and_the_connection_goes_on() {
    let (server, _) = start(Config::in_memory());
    let ping = parse("{ping: 1, $db: 'admin'}");
    let ping = ping.as_bytes();
    let sequence = |name: &str| [&[1, 5 + name.len() as u8, 0, 0, 0], name.as_bytes(), &[0]].concat();
    let nested =
        (0..100_000).rev().flat_map(|depth: u32| [&(13 + depth * 8).to_le_bytes()[..], b"\x03a\0"].concat());
    let nested = Vec::from_iter(nested.chain([5, 0, 0, 0]).chain(vec![0; 100_001]));
    let cases: [(&[&[u8]], i32); 10] = [
        (&[], 40587),
        (&[&[0], ping, &[0], ping], 40430),
        (&[&[0], ping, &[7]], 40432),
        (&[&[0], ping, &sequence("a"), &sequence("a")], 40431),
        (&[&[0], ping, &sequence("ping")], 40433),
        (&[&[0], ping, &[1, 255, 0, 0, 0, b'a', 0]], 15),
        (&[&[0], &ping[..ping.len() - 3]], 22),
        (&[&[0], &nested], 15),
        (&[&[0], b"\x05\0\0\0\0"], 59),
        (&[&[0], b"\x0f\0\0\0\x10ping\0\x01\0\0\0\0"], 40414),
    ];
    let mut socket = send(&server, &[]);
    for (sections, code) in cases {
        socket.write_all(&frame(OP_MSG, &[NO_FLAGS, &sections.concat()])).unwrap();
        assert_eq!(code_of(&receive(&mut socket).1), code);
    }
}

#[test]
fn replies_mirror_checksums_and_compression_at_any_size() {
    let (server, mut client) = start(Config::in_memory());
    let documents =
        [0, 100, 100_000, 3_000_000].map(|size| doc! { "_id": size, "text": "é".repeat(size as usize) });
    client.insert("test", "c", &documents).unwrap();
    for compressor in [
        None,
        Some(Compressor::Noop),
        Some(Compressor::Snappy),
        Some(Compressor::Zlib),
        Some(Compressor::Zstd),
    ] {
        for (checksum, stored) in [false, true]
            .into_iter()
            .flat_map(|checksum| documents[..3].iter().map(move |stored| (checksum, stored)))
        {
            let find = format!("{{find: 'c', filter: {{_id: {}}}, $db: 'test'}}", stored.get("_id"));
            let (packet, reply) =
                receive(&mut send(&server, &message(flags(checksum, false, false), compressor, &find)));
            assert_eq!(
                (packet.response_to, packet.compressor, packet.has_checksum()),
                (7, compressor, checksum)
            );
            assert!(batch_of(&reply) == [stored.clone()]);
        }
    }
    assert!(client.query("test", &doc! { "find": "c" }).unwrap() == documents);
}

#[test]
fn requests_may_arrive_in_any_pieces() {
    let (server, _) = start(Config::in_memory());
    let insert = |id| {
        message(
            flags(false, true, false),
            None,
            &format!("{{insert: 'c', documents: [{{_id: {id}}}], $db: 'test'}}"),
        )
    };
    let find = Request::new("test", &doc! { "find": "c" });
    // Unacknowledged writes get no reply, even one that fails.
    let mut socket = send(&server, &[&insert(1), &insert(1), &insert(2), find.as_bytes()].concat());
    assert_eq!(ids(&batch_of(&receive(&mut socket).1)), [1, 2]);
    find.as_bytes().chunks(3).for_each(|piece| socket.write_all(piece).unwrap());
    assert_eq!(ids(&batch_of(&receive(&mut socket).1)), [1, 2]);
}

#[test]
fn an_exhaust_cursor_streams_to_its_end() {
    let (server, mut client) = start(Config::in_memory());
    client.insert("test", "c", &[1, 2, 3, 4, 5].map(|id| doc! { "_id": id })).unwrap();
    let id = cursor_id(&client.ok("test", "{find: 'c', batchSize: 0}"));
    let get_more = format!("{{getMore: NumberLong({id}), collection: 'c', batchSize: 2, $db: 'test'}}");
    let mut socket = send(&server, &message(flags(false, false, true), None, &get_more));
    let mut previous = 7;
    for (expected, more) in [(&[1, 2][..], true), (&[3, 4], true), (&[5], false)] {
        let (packet, reply) = receive(&mut socket);
        assert_eq!(
            (&ids(&batch_of(&reply))[..], packet.more_to_come(), packet.response_to),
            (expected, more, previous)
        );
        previous = packet.request_id;
    }
}

#[test]
fn a_streaming_hello_reports_each_change_of_topology() {
    let mut config = Config::in_memory();
    config.replica_set = Some("rs".into());
    let (server, mut client) = start(config);
    let version = pulkdb_testkit::format(client.ok("admin", "{hello: 1}").get("topologyVersion"));
    let hello = format!("{{hello: 1, topologyVersion: {version}, maxAwaitTimeMS: 1000000, $db: 'admin'}}");
    let mut socket = send(&server, &message(flags(false, false, true), None, &hello));
    for (command, set_version) in [
        ("{replSetInitiate: {}}", 1),
        ("{replSetReconfig: {_id: 'rs', version: 2, members: [{_id: 0, host: 'elsewhere:1'}]}}", 2),
    ] {
        client.ok("admin", command);
        let (packet, reply) = receive(&mut socket);
        assert!(packet.more_to_come() && reply.get("isWritablePrimary").is_truthy());
        assert_eq!(reply.get("setVersion").as_exact_i32(), Some(set_version));
    }
}

#[test]
fn old_drivers_get_commands_and_cursors_through_legacy_opcodes() {
    let (server, mut client) = start(Config::in_memory());
    let query = |namespace: &str, query: &str| {
        frame(2004, &[NO_FLAGS, namespace.as_bytes(), &[0; 5], &[255; 4], parse(query).as_bytes()])
    };
    let mut socket =
        send(&server, &[query("admin.$cmd", "{getnonce: 1}"), query("admin.$cmd", "{ismaster: 1}")].concat());
    assert!(receive_legacy(&mut socket).2[0].get("nonce").as_str().is_some_and(|nonce| !nonce.is_empty()));
    assert_eq!(receive_legacy(&mut socket).2[0].get("msg").as_str(), Some("isdbgrid"));

    client.insert("test", "c", &[1, 2, 3, 4, 5].map(|id| doc! { "_id": id })).unwrap();
    let find = "{$query: {find: 'c', batchSize: 1}, $readPreference: {mode: 'nearest'}}";
    socket.write_all(&query("test.$cmd", find)).unwrap();
    let id = cursor_id(&receive_legacy(&mut socket).2[0]);
    let get_more = frame(2005, &[NO_FLAGS, b"test.c\0", &2_i32.to_le_bytes(), &id.to_le_bytes()]);
    socket.write_all(&get_more).unwrap();
    let (_, open, batch) = receive_legacy(&mut socket);
    assert_eq!((open, ids(&batch)), (id, vec![2, 3]));

    socket
        .write_all(&[frame(2007, &[NO_FLAGS, &1_i32.to_le_bytes(), &id.to_le_bytes()]), get_more].concat())
        .unwrap();
    let (reply_flags, open, batch) = receive_legacy(&mut socket);
    assert_eq!((reply_flags & 1, open, batch.len()), (1, 0, 0), "the cursor is not found");

    socket.write_all(&query("test.c", "{}")).unwrap();
    assert_eq!(code_of(&receive_legacy(&mut socket).2[0]), 5739101);
}

#[test]
fn connections_past_the_limit_are_closed() {
    let mut config = Config::in_memory();
    config.max_connections = 1;
    let (server, mut first) = start(config);
    first.ok("admin", "{ping: 1}");
    assert!(is_closed(connect(&server).socket()));
    first.socket().shutdown(std::net::Shutdown::Write).unwrap();
    assert!(is_closed(first.socket()));
    // The place is given up just after the socket closes.
    assert!((0..10_000).any(|_| connect(&server).run("admin", &doc! { "ping": 1 }).is_ok()));
}

#[test]
fn long_operations_delay_neither_other_clients_nor_shutdown() {
    let (server, mut client) = start(Config::in_memory());
    client.insert("test", "c", &[doc! { "items": Array::from_iter((0..2000).map(Value::Int)) }]).unwrap();
    let endless = (0..4).fold("0".to_owned(), |inner, _| {
        format!("{{$reduce: {{input: '$items', initialValue: 0, in: {inner}}}}}")
    });
    let find = Request::new("test", &parse(&format!("{{find: 'c', filter: {{$expr: {endless}}}}}")));
    let workers = std::thread::available_parallelism().unwrap().get();
    let mut busy = Vec::from_iter((0..=workers).map(|_| send(&server, find.as_bytes())));
    for _ in 0..20 {
        connect(&server).ok("admin", "{ping: 1}");
    }
    for socket in &busy {
        socket.set_nonblocking(true).unwrap();
        assert!(socket.peek(&mut [0]).is_err(), "the operation is still running");
    }
    // A read ends when its client leaves. Closing only half lets the test see that.
    busy[0].set_nonblocking(false).unwrap();
    busy[0].shutdown(std::net::Shutdown::Write).unwrap();
    assert_eq!(code_of(&receive(&mut busy[0]).1), 11601);
    server.shutdown().unwrap();
}
