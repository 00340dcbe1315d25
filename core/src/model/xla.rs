//! The names that XLA gives to the operations of a model, such as `jit(step)/jvp(Net)/Dense_0/dot_general`.

const MAX_SCOPES: usize = 64;

/// All parts but the last, which is the operation. A slash in brackets divides nothing.
pub fn scopes(op_name: &str) -> Vec<&str> {
    let mut scopes = Vec::new();
    let mut start = 0;
    let mut depth = 0u32;
    for (index, letter) in op_name.char_indices() {
        match letter {
            '(' | '[' => depth += 1,
            ')' | ']' => depth = depth.saturating_sub(1),
            '/' if depth == 0 => {
                if index > start && scopes.len() < MAX_SCOPES {
                    scopes.push(&op_name[start..index]);
                }
                start = index + 1;
            }
            _ => {}
        }
    }
    scopes
}

/// A scope without the transformations around it, so that `jvp(Net)` and `transpose(jvp(Net))` are both `Net`.
pub fn bare(scope: &str) -> &str {
    scope.trim_end_matches(')').rsplit('(').next().unwrap_or_default()
}

pub fn phase(op_name: &str) -> Option<crate::Phase> {
    if op_name.contains("transpose(") || op_name.contains("gradient_tape/") {
        Some(crate::Phase::Backward)
    } else if op_name.contains("jvp(") {
        Some(crate::Phase::Forward)
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_is_divided_outside_its_brackets() {
        assert_eq!(super::scopes("jit(f)/jvp(a/b)//layer/pad[config=((0/1),)]"), ["jit(f)", "jvp(a/b)", "layer"]);
    }
}
