//! Keeps passwords out of the command lines that are stored.

/// A value is masked if its name has one of these.
const SECRETS: [&str; 9] =
    ["pass", "pwd", "secret", "token", "key", "credential", "auth", "cookie", "bearer"];
const MASK: &[u8] = b"***";

/// The arguments, each of which may itself be a whole command, a URL or a document.
pub fn masked(arguments: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Vec<Vec<u8>> {
    let mut last = Vec::new();
    let mask = |argument: &[u8]| {
        let flag = std::mem::replace(&mut last, argument.to_ascii_lowercase());
        let is_value = flag.starts_with(b"-") && flag.iter().all(is_in_name) && has_secret(&flag);
        let is_login = [&b"-u"[..], b"--user"].contains(&&flag[..]) && argument.contains(&b':');
        let kept = if is_value || is_login { Some(0) } else { start_of_secret(&last) };
        without_login(&kept.map_or_else(|| argument.to_vec(), |end| [&argument[..end], MASK].concat()))
    };
    arguments.into_iter().collect::<Vec<_>>().iter().map(AsRef::as_ref).map(mask).collect()
}

fn is_in_name(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || b"_-.".contains(byte)
}

fn has_secret(name: &[u8]) -> bool {
    SECRETS.iter().any(|secret| name.windows(secret.len()).any(|part| part == secret.as_bytes()))
}

/// Where a value ends cannot be told, so all the rest of the argument goes with it.
fn start_of_secret(argument: &[u8]) -> Option<usize> {
    let mut end = 0;
    argument.split(|byte| !is_in_name(byte)).find_map(|name| {
        let after = end + name.len();
        end = after + 1;
        match argument[after..] {
            _ if !has_secret(name) => None,
            [b'=' | b':', ..] => Some(after + 1),
            [b'"' | b'\'', b'=' | b':', ..] => Some(after + 2),
            [b' ', ..] if name.starts_with(b"-") || name == b"bearer" => Some(after + 1),
            _ => None,
        }
    })
}

fn without_login(argument: &[u8]) -> Vec<u8> {
    let start = argument.windows(3).position(|part| part == b"://").map(|at| at + 3);
    match start.zip(argument.iter().rposition(|&byte| byte == b'@')) {
        Some((start, end)) if start <= end => [&argument[..start], MASK, &argument[end..]].concat(),
        _ => argument.to_vec(),
    }
}

#[test]
fn secrets_are_masked() {
    for (line, right) in [
        ("--password|two words|key.c|-j=4", "--password|***|key.c|-j=4"),
        ("--env=API_TOKEN=abc|--token|-abc|MYSQL_PWD=x", "--env=API_TOKEN=***|--token|***|MYSQL_PWD=***"),
        ("pg://me:pw@host/x|https://h/x?a=1&token=t", "pg://***@host/x|https://h/x?a=1&token=***"),
        ("-H|Authorization: Bearer t|-u|me:pw|-u|me", "-H|Authorization:***|-u|***|-u|me"),
        (r#"{"password":"x"}|app --pass x y"#, r#"{"password":***|app --pass ***"#),
    ] {
        assert_eq!(String::from_utf8(masked(line.split('|')).join(&b'|')).unwrap(), right);
    }
}
