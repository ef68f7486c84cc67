"""An explorer in a page, driven as a user would."""

from playwright.sync_api import expect


class ExplorerPage:
    def __init__(self, page, number=0):
        self.page, self.root = page, page.locator(".msacc").nth(number)
        self.grid, self.search = self.root.get_by_role("grid"), self.root.get_by_role("searchbox")
        self.rows = self.grid.locator("[role=row][aria-selected]")
        self.selected = self.grid.get_by_role("row", selected=True)
        self.overview, self.inspector = self.root.locator(".ma-overview"), self.root.locator(".ma-inspector")
        self.neighbourhood = self.root.locator(".ma-neighbourhood")

    def button(self, name):
        return self.root.get_by_role("button", name=name, exact=True)

    def row(self, text):
        return self.rows.filter(has_text=text).first

    def expect_row_count(self, count):
        expect(self.grid).to_have_attribute("aria-rowcount", str(count + 1))

    def expect_inspected(self, text):
        expect(self.inspector.locator(".ma-name")).to_contain_text(text)
        expect(self.inspector).to_have_attribute("aria-busy", "false")

    def names(self):
        """Of the rows that are drawn, from the top."""
        return self.rows.locator(".ma-name").all_text_contents()

    def hover(self, target, across=0.5, down=0.5):
        """By mouse position, because plotly lays a pane over its marks. Returns where."""
        expect(target).to_be_attached()
        box = target.evaluate("e => (e.scrollIntoView({block: 'nearest'}), e.getBoundingClientRect().toJSON())")
        place = box["x"] + box["width"] * across, box["y"] + box["height"] * down
        self.page.mouse.move(*place, steps=2)
        return place

    def click_mark(self, mark):
        place = self.hover(mark)
        expect(self.overview.locator(".ma-tip")).to_be_visible()
        self.page.mouse.click(*place)

    def drag(self, area, start, stop):
        """`start` and `stop` are shares of the area's width and height."""
        end = self.hover(area, *stop)
        self.hover(area, *start)
        self.page.mouse.down()
        self.page.mouse.move(*end, steps=4)
        self.page.mouse.up()
