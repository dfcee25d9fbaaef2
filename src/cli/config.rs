//! `batchfit.toml`. Each check is turned into flags, put before the user's own, and parsed as they are.

use std::ffi::OsString;
use std::path::Path;

use clap::{ArgAction, CommandFactory, Parser};
use toml::{Table, Value};

use super::check::Check;
use super::{Call, Cli, Command};
use crate::run::{Error, Result, bad_input, size, text};

const LIMIT_BYTES: u64 = size::MIB;
/// Flags that have no place in the file.
const NOT_KEYS: [&str; 4] = ["config", "only", "json", "help"];
/// Keys that hold for the whole call.
const TOP_ONLY: [&str; 4] = ["out", "force", "junit", "markdown"];
/// Keys whose paths start at the file's folder.
const PATHS: [&str; 6] = ["model", "baseline", "onnxruntime", "out", "junit", "markdown"];

pub fn within(path: &Path, name: Option<&str>, error: &dyn std::fmt::Display) -> Error {
    bad_input!("{}{}: {error}", path.display(), name.map_or(String::new(), |name| format!(", check `{name}`")))
}

/// At least one check. With `has_workload`, the command line's model or command replaces the file's.
pub fn read(path: &Path, only: Option<&str>, has_workload: bool, call: &Call) -> Result<Vec<(Option<String>, Check)>> {
    let mut top: Table = text::read_file(path, "a configuration file", LIMIT_BYTES)?
        .parse()
        .map_err(|error| within(path, None, &error))?;
    let mut checks = named_checks(&mut top).map_err(|why| within(path, None, &why))?;
    if let Some(only) = only {
        let names = checks.iter().filter_map(|(name, _)| name.clone()).collect::<Vec<_>>().join(", ");
        checks.retain(|(name, _)| name.as_deref() == Some(only));
        if checks.is_empty() {
            return Err(within(path, None, &format!("there is no check `{only}`. Its checks are: {names}")));
        }
    }
    let parse = |(name, own): (Option<String>, Table)| {
        let parsed = words(&top, &own, path.parent().unwrap_or(Path::new("")), has_workload, call).and_then(|words| {
            match Cli::try_parse_from(words) {
                Ok(Cli { command: Command::Check(check), .. }) => Ok(check),
                Ok(_) => Err("only `check` reads this file".into()),
                Err(error) => {
                    Err(error.to_string().lines().next().unwrap_or_default().trim_start_matches("error: ").to_owned())
                }
            }
        });
        parsed.map_err(|why| within(path, name.as_deref(), &why)).map(|check| (name, check))
    };
    checks.into_iter().map(parse).collect()
}

/// Takes out `[checks.NAME]` tables, or `[[checks]]` with a `name`. With neither, the file is one check.
fn named_checks(top: &mut Table) -> Result<Vec<(Option<String>, Table)>, String> {
    const FORM: &str = "write each check as a table, such as [checks.encoder]";
    let table = |value: Value| if let Value::Table(table) = value { Ok(table) } else { Err(FORM.to_owned()) };
    let listed = |value| {
        let mut check = table(value)?;
        Ok((check.remove("name").and_then(|name| name.as_str().map(str::to_owned)), check))
    };
    match top.remove("checks").or_else(|| top.remove("check")) {
        None => Ok(vec![(None, Table::new())]),
        Some(Value::Table(checks)) if !checks.is_empty() => {
            checks.into_iter().map(|(name, check)| Ok((Some(name), table(check)?))).collect()
        }
        Some(Value::Array(checks)) if !checks.is_empty() => checks.into_iter().map(listed).collect(),
        Some(_) => Err(FORM.into()),
    }
}

fn words(top: &Table, own: &Table, dir: &Path, has_workload: bool, call: &Call) -> Result<Vec<OsString>, String> {
    if let Some(key) = own.keys().find(|key| TOP_ONLY.contains(&key.as_str())) {
        return Err(format!("`{key}` holds for all the checks. Move it to the top of the file"));
    }
    let cli = Cli::command();
    let arguments = || cli.find_subcommand("check").into_iter().flat_map(|check| check.get_arguments());
    let name_of = |argument: &clap::Arg| argument.get_long().unwrap_or(argument.get_id().as_str()).to_owned();
    let keys: Vec<String> = arguments().map(name_of).filter(|key| !NOT_KEYS.contains(&key.as_str())).collect();
    let own_workload = own.contains_key("model") || own.contains_key("command");
    let inherited = top.iter().filter(|(key, _)| !(own_workload && ["model", "command"].contains(&key.as_str())));
    let merged: Table = inherited.chain(own).map(|(key, value)| (key.replace('_', "-"), value.clone())).collect();
    let (mut flags, mut last): (Vec<String>, Vec<String>) = Default::default();
    for (key, value) in &merged {
        let Some(argument) = arguments().find(|argument| name_of(argument) == *key).filter(|_| keys.contains(key))
        else {
            return Err(format!(
                "unknown key `{key}`{}. The keys are the flags of `batchfit check --help`",
                text::suggestion(key, keys.iter().map(String::as_str).chain(["checks"]))
            ));
        };
        let mut values = scalars(value).ok_or_else(|| format!("`{key}` must be a value or a list of values"))?;
        if let Some(first) = values
            .first_mut()
            .filter(|first| PATHS.contains(&key.as_str()) && (key != "model" || dir.join(first).exists()))
        {
            *first = dir.join(&first).to_string_lossy().into_owned();
        }
        match (key.as_str(), argument.get_action(), value) {
            ("model" | "command", ..) if has_workload => {}
            ("command", _, Value::String(line)) => {
                last = shlex::split(line).ok_or("`command` has an unclosed quote")?
            }
            ("command", ..) => last = values,
            ("model", ..) => last = vec![values.join(",")],
            (_, ArgAction::SetTrue, Value::Boolean(on)) => flags.extend(on.then(|| format!("--{key}"))),
            (_, ArgAction::SetTrue, _) => return Err(format!("`{key}` must be true or false")),
            (_, ArgAction::Append, _) => flags.extend(values.iter().map(|value| format!("--{key}={value}"))),
            _ => flags.push(format!("--{key}={}", values.join(","))),
        }
    }
    if merged.contains_key("model") && merged.contains_key("command") {
        return Err("it has both `model` and `command`. Keep one".into());
    }
    // A model goes before the flags, where it cannot be taken for one's value; a command goes last.
    let (model, command) = if merged.contains_key("model") { (last, Vec::new()) } else { (Vec::new(), last) };
    let split = call.words.iter().position(|word| word == "check").map_or(call.words.len(), |at| at + 1);
    let dashes = (!command.is_empty()).then(|| "--".to_owned());
    let early = call.words[..split].iter().cloned().chain(model.into_iter().chain(flags).map(Into::into));
    Ok(early
        .chain(call.words[split..].iter().cloned())
        .chain(dashes.into_iter().chain(command).map(Into::into))
        .collect())
}

/// A value, or a list's or a table's values, as they would be typed.
fn scalars(value: &Value) -> Option<Vec<String>> {
    let scalar = |value: &Value| match value {
        Value::String(text) => Some(text.clone()),
        Value::Integer(_) | Value::Float(_) | Value::Boolean(_) => Some(value.to_string()),
        _ => None,
    };
    match value {
        Value::Array(values) => values.iter().map(scalar).collect(),
        Value::Table(values) => {
            values.iter().map(|(name, value)| Some(format!("{name}={}", scalars(value)?.join(",")))).collect()
        }
        _ => Some(vec![scalar(value)?]),
    }
}
