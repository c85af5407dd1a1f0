use super::{Piece, Values, engine, expression, order, render_url, resolve, scope, store, text};

/// Every text of up to `length` of these atoms.
fn texts(atoms: &[&str], length: usize) -> Vec<String> {
    let mut all = vec![String::new()];
    for _ in 0..length {
        all = all
            .iter()
            .flat_map(|text| atoms.iter().map(move |atom| format!("{text}{atom}")))
            .collect();
        all.push(String::new());
    }
    all
}

#[test]
fn no_data_spells_a_variable() {
    let variable = |name: &str| Ok(format!("<{name}>"));
    let samples = texts(&["$", "{", "}", "A", "%"], 3);
    for first in &samples {
        for second in &samples {
            let (a, b) = (Piece::Data(first.clone()), Piece::Data(second.clone()));
            let stored = store(&[
                a.clone(),
                b.clone(),
                Piece::Variable("A".into()),
                a,
                Piece::Text("{A}".into()),
                b,
            ]);
            assert_eq!(
                resolve(&stored, &variable),
                Ok(format!("{first}{second}<A>{first}{{A}}{second}"))
            );
        }
    }
}

#[test]
fn a_price_is_stored_as_it_reads() {
    assert_eq!(store(&[Piece::Data("$5 or $$6".into())]), "$5 or $$6");
}

#[test]
fn a_value_stays_in_its_place_in_a_url() {
    let atoms = [
        ".", "/", "\\", "%2e", "?", "#", "&", "=", "@", " ", "\n", "é", "${A}", "{{ 1 }}", "\0",
        "!", "a",
    ];
    for value in texts(&atoms, 3) {
        let rendered = render_url(
            "https://shop.example/orders/{{ args.a }}/items?q={{ args.a }}&k=${K}",
            &value,
        );
        if matches!(value.as_str(), "" | "." | "..") {
            assert!(rendered.is_err(), "{value:?}");
            continue;
        }
        let url = reqwest::Url::parse(&rendered.unwrap()).unwrap();
        let decode = |segment| {
            percent_encoding::percent_decode_str(segment)
                .decode_utf8()
                .unwrap()
        };
        assert_eq!(url.host_str(), Some("shop.example"));
        assert_eq!(
            url.path_segments().unwrap().map(decode).collect::<Vec<_>>(),
            ["orders", &value, "items"]
        );
        let query: Vec<_> = url.query_pairs().into_owned().collect();
        assert_eq!(
            query,
            [
                ("q".to_owned(), value),
                ("k".to_owned(), "value-of-K".to_owned())
            ]
        );
    }
}

#[test]
fn a_value_cannot_complete_a_dot_segment_or_a_host() {
    for (template, value) in [
        ("https://shop.example/a/.{{ args.a }}/b", "."),
        ("https://shop.example/a/{{ args.a }}{{ args.a }}", "."),
        ("https://shop.example/a/%2E{{ args.a }}?b", "."),
        ("https://shop.example/a/{{ args.a }};v=1/b", ".."),
        ("https://shop.example{{ args.a }}/b", ".other.example"),
        ("https://{{ args.a }}/b", "other.example"),
        ("https:///{{ args.a }}/b", "other.example"),
    ] {
        assert!(render_url(template, value).is_err(), "{template}");
    }
    assert_eq!(
        render_url("https://shop.example/{{ args.a }}.json", "."),
        Ok("https://shop.example/..json".into())
    );
}

#[test]
fn a_value_cannot_complete_a_percent_escape() {
    assert_eq!(
        render_url(
            "https://shop.example/a%20b/%2{{ args.a }}?name=%{{ args.a }}%",
            "face"
        ),
        Ok("https://shop.example/a%20b/%252face?name=%25face%25".into())
    );
}

#[test]
fn tags_end_where_minijinja_ends_them() {
    let (texts, tags) = scope::split_tags("a${{ {'b': {'c': '}}'}} }}d{%- if e -%}f");
    assert_eq!(
        (texts, tags),
        (vec!["a$", "d", "f"], vec!["{'b': {'c': '}}'}}", "if e"])
    );
}

fn compared(
    environment: &minijinja::Environment<'_>,
    source: &str,
) -> Result<minijinja::Value, String> {
    let a = serde_json::json!({"n": 5, "nil": null, "text": "5", "in": 2, "lines": [{"cents": null}, {"cents": 7}]});
    expression::evaluate(environment, source, &Values::default().with("a", a))
        .map_err(|e| engine::describe(&e))
}

#[test]
fn checking_a_comparison_keeps_its_meaning() {
    let operands = [
        "5",
        "a.n - 1",
        "-a.in * 2.5",
        "a['n']",
        "a.lines[1:][0].cents",
        "a.text|int",
        "a.nil | default(0, true)",
        "(1 if a.n>4 else 9)",
        r#"'<\'(' | length"#,
        "[a.n >= 5, {'k': 1 < 2}] | length",
    ];
    let frames = [
        "@",
        "not @",
        "a.nil is not none or @",
        "a.n is not in [1] and @ and 1 not in [2]",
        "2 if @ else 3",
        "0 < @",
        "@ != 4",
        "@ not in [5]",
        "dict(k=@).k",
    ];
    for (left, right) in operands
        .iter()
        .flat_map(|left| operands.map(|right| (left, right)))
    {
        for (frame, operator) in frames
            .iter()
            .flat_map(|frame| ["<", "<=", ">", ">="].map(|op| (frame, op)))
        {
            let source = frame.replace('@', &format!("{left} {operator} {right}"));
            let plain = compared(&engine::STRICT, &source).expect(&source);
            assert_eq!(
                compared(&engine::STRICT, &order::checked(&source)),
                Ok(plain),
                "{source}"
            );
        }
    }
}

#[test]
fn null_and_text_are_never_ordered_against_a_number() {
    for (source, fault) in [
        (
            "a.lines[0].cents > 100",
            "`a.lines[0].cents > 100` compares null",
        ),
        (
            "a['nil'] > 100 or a.text is none",
            "`a['nil'] > 100` compares null",
        ),
        ("1 < (a.nil if a.n else 2)", "compares null"),
        (
            "a.lines | selectattr('cents', 'gt', 1) | list",
            "the test `gt` compares null",
        ),
        ("not a.text | trim >= 1", "compares text with a number"),
        ("a.lines > 1", "different types"),
    ] {
        for environment in [&engine::STRICT, &engine::LENIENT] {
            let error = compared(environment, &order::checked(source)).unwrap_err();
            assert!(error.contains(fault), "{source}: {error}");
        }
    }
    for source in ["a.nil is not none and a.nil > 1", "a.n >= 400 or a.nil"] {
        assert!(
            !compared(&engine::STRICT, &order::checked(source))
                .unwrap()
                .is_true(),
            "{source}"
        );
    }
    assert!(compared(&engine::STRICT, &order::checked("a.missing < 1")).is_err());
    assert_eq!(
        compared(&engine::LENIENT, &order::checked("a.missing < 1")),
        Ok(false.into())
    );
}

#[test]
fn checking_a_template_keeps_its_meaning() {
    let values = Values::default().with("a", serde_json::json!({"n": 5, "all": [1, 7, 9]}));
    let render = |source: &str| text::render(&engine::STRICT, source, &values);
    for source in [
        "<b>{{ a.n > 1 }}</b> {{ '<' }}",
        "x {{- a.n>=5 -}} y {%- if(a.n < 9) +%} z {% endif %}",
        "{% if a.n > 9 %}big{% elif 1 < a.n <= 5 %}small{% else %}none{% endif %}",
        "{% for n in a.all if n > a.n %}{{ n }}{% endfor %}",
        "{% for n in a.all if n > a.n recursive %}{{ n }}{% endfor %}",
        "{% set big = a.n > 1 %}{% with small = a.n < 1 %}{{ big }}{{ small }}{% endwith %}",
        "{% raw %}{{ a.n > 1 }}{% endraw %}{# {{ a.n > 1 }} #}{{ '}}' > 'é' }}",
    ] {
        let plain = render(source).expect(source);
        assert_eq!(
            render(&order::checked_template(source)),
            Ok(plain),
            "{source}"
        );
    }
}
