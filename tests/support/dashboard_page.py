"""A page object for the dashboard."""

from playwright.sync_api import expect


class DashboardPage:
    """The dashboard in a new browser context. Unknown attributes are delegated to the Playwright page.

    `errors` collects uncaught exceptions, Content Security Policy violations and the URLs of cross-origin requests.
    """

    def __init__(self, browser, environment, width=1280, height=800, **options):
        self.context = browser.new_context(viewport={"width": width, "height": height}, **options)
        self.browser_page = self.context.new_page()
        self.errors = []
        self.login_url = environment.run_cli_expecting_success("dashboard", "--no-open").strip()
        self.origin = self.login_url.partition("#")[0]
        self.browser_page.on("pageerror", lambda error: self.errors.append(error.stack))
        self.browser_page.on("console", self._record_policy_violation)
        self.browser_page.on("request", self._record_cross_origin_request)
        self.browser_page.goto(self.login_url)

    def __getattr__(self, name):
        return getattr(self.browser_page, name)

    def _record_policy_violation(self, message):
        if "Content Security" in message.text:
            self.errors.append(message.text)

    def _record_cross_origin_request(self, request):
        if not request.url.startswith(self.origin):
            self.errors.append(request.url)

    def open_view(self, view_name):
        """Navigate to a view and return this page."""
        link = self.get_by_role("link", name=view_name)
        link.click()
        expect(link).to_have_attribute("aria-current", "page")
        return self

    def get_button(self, name, within=None):
        """Return the locator of the button whose name is the string `name` or matches the pattern `name`."""
        return (within or self.browser_page).get_by_role("button", name=name, exact=isinstance(name, str))

    def assert_text_visible(self, text):
        expect(self.get_by_text(text).first).to_be_visible()

    def confirm_dialog(self, button_name):
        self.get_button(button_name, self.get_by_role("dialog")).click()

    def get_chat_box(self, address):
        """Return the locator of a chat on the canvas."""
        return self.get_by_role("group", name=address, exact=True)

    def get_chat_link(self, first_address, second_address):
        """Return the locator of the link between two chats on the canvas."""
        return self.locator(f'.line[aria-label*=" {first_address}"][aria-label*=" {second_address}"]')

    def get_center_point(self, locator):
        expect(locator).to_be_attached()
        bounds = locator.bounding_box()
        return bounds["x"] + bounds["width"] / 2, bounds["y"] + bounds["height"] / 2

    def drag_mouse(self, start_point, end_point):
        self.mouse.move(*start_point)
        self.mouse.down()
        self.mouse.move(*end_point, steps=5)
        self.mouse.up()

    def focus_with_tab_key(self, locator):
        """Press Tab until `locator` has the focus, and return the page's keyboard."""
        expect(locator).to_be_attached()
        for _ in range(80):
            if locator.evaluate("element => element === document.activeElement"):
                return self.keyboard
            self.keyboard.press("Tab")
        raise AssertionError(f"{locator} did not receive the focus after 80 presses of Tab.")
