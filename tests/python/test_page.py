"""The chat page, in headless Chromium. Screenshots go to the build's screenshots/ folder."""

import json
import re
import shutil
import socket

import pytest
from cli_helpers import write_reciter, write_scripted
from paths import BUILD
from pictures import data_url, image_part, picture, saved
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.chrome.service import Service
from serving import COMPLETIONS, ENDLESS, ENDLESS_CONTEXT, KEEP_ALIVE, Server, wait_for

MARKUP = '<img src=x onerror="document.title=1"><script>document.title=2</script>'
SCRIPT = [
    "<think>\nA <b>wader</b>, I think",
    ".\n</think>\n\nA **dunlin** is a small `Calidris` wader.\n\n``",
    f"`html\n{MARKUP}\n",
    f"```\nAnd as text: {MARKUP} ![a](http://127.0.0.1:9/a.png)",
]
DOCUMENT = f"""# Waders <b>
Small *shore* birds, **in `flocks`**: 2*3*4, snake_case_name, \\*plain\\*.
See [the **list**](https://birds.test/a_(b)) or http://birds.test/c.

3. Dunlin
  - winter

  - summer
4. Knot
   ```sh
   echo '|'

   ```

> Not [this](javascript:document.title=3), [this](JaVaScript:x), [this](data:text/html,x)
> or [this](/metrics).

| Bird | Grams |
|---|--:|
| a \\| b | 48 |
| {MARKUP} | ~~1~~ | more |
---
a | b"""
DRAWN = [
    ["h2", "Waders <b>"],
    [
        "p",
        *["Small ", ["em", "shore"], " birds, ", ["strong", "in ", ["code", "flocks"]]],
        ": 2*3*4, snake_case_name, *plain*.\nSee ",
        *[["a", "the ", ["strong", "list"]], " or ", ["a", "http://birds.test/c"], "."],
    ],
    [
        "ol",
        ["li", ["p", "Dunlin"], ["ul", ["li", ["p", "winter"]], ["li", ["p", "summer"]]]],
        [
            "li",
            ["p", "Knot"],
            ["figure", ["figcaption", "sh", ["button", "Copy"]], ["pre", ["code", "echo '|'\n"]]],
        ],
    ],
    ["blockquote", ["p", "\n".join(re.findall("(?m)^> (.*)", DOCUMENT))]],
    [
        "table",
        ["thead", ["tr", ["th", "Bird"], ["th", "Grams"]]],
        [
            "tbody",
            ["tr", ["td", "a | b"], ["td", "48"]],
            ["tr", ["td", MARKUP], ["td", ["del", "1"]], ["td", "more"]],
        ],
    ],
    ["hr"],
    ["p", "a | b"],
]
# Defines outline(element): its children as nested lists, without spans and divs.
OUTLINE = """
function outline(element) {
    const copy = element.cloneNode(true);
    for (const plain of copy.querySelectorAll('span, div')) plain.replaceWith(...plain.childNodes);
    copy.normalize();
    const list = (node) => node.data ?? [node.localName, ...[...node.childNodes].map(list)];
    return list(copy).slice(1);
}
"""
KEY = "open-sesame"
pytestmark = pytest.mark.heavy


@pytest.fixture(scope="module")
def browser():
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("Chromium or its driver is not installed")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    # The sandbox needs a user other than root. No name but the server's own resolves.
    for flag in ("headless", "no-sandbox", "no-proxy-server", "disable-background-networking"):
        options.add_argument(f"--{flag}")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, Service(shutil.which("chromedriver"))) as started:
        yield started


@pytest.fixture(scope="module")
def scripted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scripted")
    write_scripted(folder, SCRIPT)
    with Server(folder, "--override-generation-config.temperature", "0") as server:
        yield server


@pytest.fixture(scope="module")
def reciter(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reciter")
    write_reciter(folder)
    return folder


class Page:
    def __init__(self, browser, server, size=(900, 640), scheme="light"):
        self.browser, self.server = browser, server
        screen = {"width": size[0], "height": size[1], "deviceScaleFactor": 1}
        media = {"features": [{"name": "prefers-color-scheme", "value": scheme}]}
        browser.execute_cdp_cmd(
            "Emulation.setDeviceMetricsOverride", screen | {"mobile": size[0] < 500}
        )
        browser.execute_cdp_cmd("Emulation.setEmulatedMedia", media)
        browser.get_log("browser")
        browser.get_log("performance")
        browser.get(server.url)
        wait_for(lambda: self.text("#model") or self.find("#unlock").is_displayed())

    def find(self, selector):
        return self.browser.find_element("css selector", selector)

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)"
        return self.browser.execute_script(script, selector)

    def text(self, selector):
        return "".join(self.texts(selector)[-1:])

    def press(self, *keys):
        ActionChains(self.browser).send_keys(*keys).perform()

    def press_shifted(self, *keys):
        ActionChains(self.browser).key_down(Keys.SHIFT).send_keys(*keys).key_up(
            Keys.SHIFT
        ).perform()

    def wait_until_answered(self):
        wait_for(lambda: self.text("#send") == "Send")

    def say(self, text):
        self.find("#message").send_keys(text, Keys.ENTER)
        self.wait_until_answered()

    def click(self, label, index=-1):
        self.browser.find_elements("xpath", f"//main//button[.='{label}']")[index].click()

    def requests(self):
        events = [json.loads(e["message"])["message"] for e in self.browser.get_log("performance")]
        return [
            e["params"]["request"] for e in events if e["method"] == "Network.requestWillBeSent"
        ]

    def last_body(self):
        return json.loads([sent for sent in self.requests() if "postData" in sent][-1]["postData"])

    def photograph(self, name):
        (BUILD / "screenshots").mkdir(exist_ok=True)
        self.browser.save_screenshot(BUILD / "screenshots" / f"{name}.png")


def test_an_answer_has_folded_reasoning_code_and_only_text(browser, scripted):
    page = Page(browser, scripted)
    page.say(MARKUP)
    assert page.text("#model") == "m" and page.text(".user") == MARKUP
    assert page.text("details div") == "A <b>wader</b>, I think."
    assert not page.find("details div").is_displayed()
    page.find("summary").send_keys(Keys.ENTER)
    assert page.find("details div").is_displayed()
    assert (page.texts("strong"), page.texts("p code")) == (["dunlin"], ["Calidris"])
    assert (page.texts("pre"), page.text("figcaption")) == ([MARKUP], "htmlCopy")
    assert page.text(".content p").startswith(f"And as text: {MARKUP}")
    assert page.text("footer").startswith("5 tokens")

    assert page.texts("#chat :is(img, script, b, a)") == [] and browser.title == "Dunlin"
    assert browser.get_log("browser") == []
    addresses = [sent["url"] for sent in page.requests() if sent["url"] != "data:,"]
    assert len(addresses) == 6 and all(url.startswith(f"{scripted.url}/") for url in addresses)


def test_markdown_is_drawn_and_copied(browser, tmp_path):
    write_scripted(tmp_path, [DOCUMENT[:40], DOCUMENT[40:200], DOCUMENT[200:330], DOCUMENT[330:]])
    with Server(tmp_path, "--override-generation-config.temperature", "0") as server:
        page = Page(browser, server, (900, 1000))
        page.say("Waders?")
    page.photograph("markdown")
    assert (
        browser.execute_script(f"{OUTLINE} return outline(arguments[0])", page.find(".content"))
        == DRAWN
    )
    links = browser.find_elements("css selector", "#chat a")
    assert [(a.get_property("href"), a.get_property("rel")) for a in links] == [
        (address, "noopener noreferrer")
        for address in ("https://birds.test/a_(b)", "http://birds.test/c")
    ]
    assert page.find("ol > li").get_property("value") == 3
    assert page.find("td + td").value_of_css_property("text-align") == "right"
    assert browser.title == "Dunlin" and browser.get_log("browser") == []

    for index, expected in [(-1, DOCUMENT), (1, "echo '|'\n"), (0, "Waders?")]:
        page.click("Copy", index)
        wait_for(lambda: "Copied" in page.texts("button"))
        page.find("#message").send_keys(Keys.CONTROL, "a", "v")
        assert page.find("#message").get_property("value") == expected
        # As on a host other than localhost, without HTTPS.
        browser.execute_script("delete Navigator.prototype.clipboard")


def test_markdown_comes_out_the_same_however_it_is_cut_and_in_linear_work(browser, scripted):
    Page(browser, scripted)
    script = """
        const [text, step] = arguments, root = make('div'), markdown = new Markdown(root);
        const addLines = markdown.addLines;
        let read = 0;
        markdown.addLines = (lines, start, end) => {
            read += lines.slice(start, end).join('').length;
            addLines.call(markdown, lines, start, end);
        };
        for (let at = 0; at < text.length; at += step) markdown.write(text.slice(at, at + step));
        const isAllShown = root.textContent.endsWith(text.at(-1));
        markdown.write('', true);
        return [JSON.stringify(outline(root)), read, isAllShown];
    """

    def draw(text, step):
        drawn, read, is_all_shown = browser.execute_script(OUTLINE + script, text, step)
        assert is_all_shown
        return json.loads(drawn), read

    for text, step in [(DOCUMENT, 1), (DOCUMENT, 7), (DOCUMENT.replace("\n", "\r\n"), 3)]:
        assert draw(text, step)[0] == DRAWN
    for start, piece in [
        *[("", piece) for piece in ["word ", "line\n", "- item\n", "[a](", "**a ", "> ", "_a "]],
        ("```\n", "code\n"),
        ("|a|\n|-|\n", "|b|\n"),
        ("|" + "a" * 5000 + "\n", "b"),
    ]:
        short, long = (start + piece * (size // len(piece)) + "." for size in (10_000, 40_000))
        drawn, read = draw(short, 100)
        assert drawn == draw(short, len(short))[0]
        assert draw(long, 100)[1] < 6 * read, piece


def test_an_edit_replaces_later_turns_unless_it_is_refused(browser, reciter):
    flags = ["--override-generation-config.temperature", 0, "--max-model-len", 64]
    with Server(reciter, *flags) as server:
        page = Page(browser, server)

        def sent():
            page.wait_until_answered()
            return [turn["content"] for turn in page.last_body()["messages"]]

        for text in "uvw":
            page.say(text)
        page.click("Regenerate")
        assert sent() == ["u", "vwxyz", "v", "wxyz", "w"]
        page.click("Edit", 1)
        page.press("dropped", Keys.ESCAPE)
        assert page.texts(".user") == ["u", "v", "w"]

        page.click("Edit", 1)
        page.press("a" * 60, Keys.ENTER)
        wait_for(lambda: "maximum context length" in page.text("#error"))
        assert page.texts(".content") == ["vwxyz", "wxyz", "xyz"]
        field = page.find(".editor textarea")
        assert field.get_property("value") == "v" + "a" * 60
        page.photograph("edit")
        field.clear()
        field.send_keys("x", Keys.ENTER)
        assert sent() == ["u", "vwxyz", "x"]
        assert (page.texts(".user"), page.texts(".content")) == (["u", "x"], ["vwxyz", "yz"])
        page.say("y")
        assert sent() == ["u", "vwxyz", "x", "yz", "y"]


def test_images_stay_with_a_question_that_is_asked_again(browser, scripted, tmp_path):
    file = saved(picture())
    (tmp_path / "a.png").write_bytes(file)
    page = Page(browser, scripted)
    # This model does not see, so the requests are noted and go on without their images.
    browser.execute_script("""
        const post = fetch;
        window.bodies = [];
        window.fetch = (path, options) => {
            bodies.push(JSON.parse(options.body));
            const messages = [{role: 'user', content: 'A'}];
            return post(path, {...options, body: JSON.stringify({...bodies.at(-1), messages})});
        };
    """)
    page.find("#files").send_keys(str(tmp_path / "a.png"))
    wait_for(lambda: page.texts("#attached img"))
    page.say("What?")
    page.click("Regenerate")
    page.wait_until_answered()
    page.click("Edit")
    page.press("!", Keys.ENTER)
    page.wait_until_answered()
    assert [body["messages"] for body in browser.execute_script("return bodies")] == [
        [{"role": "user", "content": [image_part(data_url(file)), {"type": "text", "text": text}]}]
        for text in ("What?", "What?", "What?!")
    ]
    assert len(page.texts(".user img")) == 1


def test_the_policy_would_stop_markup_that_got_in(browser, scripted):
    Page(browser, scripted)
    browser.execute_script("document.body.insertAdjacentHTML('beforeend', arguments[0])", MARKUP)
    wait_for(lambda: any("inline event" in e["message"] for e in browser.get_log("browser")))
    assert browser.title == "Dunlin"


@pytest.mark.parametrize(
    ("name", "size", "scheme"), [("desktop", (900, 640), "light"), ("phone", (360, 700), "dark")]
)
def test_it_fits_the_screen_and_follows_its_colours(browser, scripted, name, size, scheme):
    page = Page(browser, scripted, size, scheme)
    page.say("What is a dunlin? " + "x" * 80)
    page.photograph(name)
    page.find("#toggle").click()
    page.photograph(f"{name}-settings")
    extent = "const all = document.documentElement; return [all.scrollWidth, all.scrollHeight]"
    assert browser.execute_script(extent) == list(size)
    assert page.find("#chat").get_property("scrollWidth") <= size[0]
    red = int(page.find("body").value_of_css_property("background-color")[5:].split(",")[0])
    assert (red > 128) == (scheme == "light")


def test_an_answer_that_waited_in_the_queue_is_shown(browser, reciter):
    flags = [*ENDLESS_CONTEXT, "--max-num-seqs", 1]
    with Server(reciter, *flags, "--override-generation-config.temperature", 0) as server:
        page = Page(browser, server)
        with server.begin(COMPLETIONS, ENDLESS):
            server.wait_for_metrics(num_requests_running=1)
            page.find("#message").send_keys("u", Keys.ENTER)
            server.wait_for_metrics(num_requests_waiting=1)
            with server.begin(COMPLETIONS, ENDLESS | {"stream": True}) as later:
                wait_for(lambda: KEEP_ALIVE.encode() in later.recv(4096, socket.MSG_PEEK))
        page.wait_until_answered()
        assert page.text(".content") == "vwxyz"


def test_the_keyboard_alone_sets_asks_and_stops(browser, reciter):
    with Server(reciter) as server:
        page = Page(browser, server)
        page.press_shifted(Keys.TAB, Keys.TAB)
        page.press(Keys.ENTER, Keys.TAB, "Be brief.", Keys.TAB, "0", Keys.TAB * 7, "one")
        page.press_shifted(Keys.ENTER)
        page.press("u", Keys.ENTER)
        page.wait_until_answered()
        assert page.text(".content") == "vwxyz"

        page.press("0", Keys.ENTER)  # the digits never end
        wait_for(lambda: "tokens/s" in page.text("footer"))
        assert page.text("#send") == "Stop" and page.text(".content").startswith("12")
        page.press(Keys.ESCAPE)
        page.wait_until_answered()
        assert page.text("footer").endswith("stopped")
        server.wait_for_metrics(abort=1, num_requests_running=0)

        body = page.last_body()
        assert [turn["content"] for turn in body["messages"]] == [
            "Be brief.",
            "one\nu",
            "vwxyz",
            "0",
        ]
        assert body["temperature"] == 0 and "top_p" not in body

        page.find("#clear").send_keys(Keys.ENTER)
        page.say("x")
        assert page.texts("article") == ["x", page.text(".assistant")]
        assert len(page.last_body()["messages"]) == 2


def test_a_key_is_asked_for_and_a_failure_loses_no_message(browser, reciter):
    with Server(reciter, "--api-key", KEY, "--max-model-len", "32") as server:
        page = Page(browser, server)
        page.press("wrong", Keys.ENTER)
        wait_for(lambda: "refused" in page.text("#error"))
        page.photograph("key")
        page.press(KEY, Keys.ENTER)
        wait_for(lambda: page.text("#model"))
        page = Page(browser, server)
        assert not page.find("#unlock").is_displayed()

        page.say("a" * 40)
        assert "maximum context length" in page.text("#error") and page.texts("article") == []
        assert page.find("#message").get_property("value") == "a" * 40
        page.find("#message").clear()
        page.say("0")
        assert page.text("footer").endswith("cut at the limit") and page.text("#error") == ""
        assert KEY not in server.log
    page.say("hello")
    assert "cannot be reached" in page.text("#error")
