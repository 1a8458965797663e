/* SPDX-License-Identifier: BSD-3-Clause */
/* Draws each rail's links as two grids in SVG, one for latency and one for bandwidth. */
#include "../toolkit/escape.h"
#include "fabric.h"

enum {
    GRID_SIZE = 480,
    CELL_MAX = 48,
    CELL_MIN = 2,
    LABEL_SIZE = 11,
    CHARACTER_WIDTH = 7,
    GAP = 30,
    LEGEND_HEIGHT = 70,
    MIN_WIDTH = 640,
    SHADES = 5,
};

typedef struct layout {
    size_t cell;
    size_t grid;
    size_t labels; /* the room for hosts' names */
    size_t panel;  /* a grid with its labels and title */
} layout_t;

/* From typical, through the tolerance, to twice as far beyond it. */
static const char *const shades[SHADES] = {"#fff7d6", "#fee08b", "#f9a04a", "#e0502b", "#9e1020"};
static const char failed_shade[] = "#1a1a1a";

static double limit_of_shade(size_t shade, double tolerance)
{
    static const double shares[SHADES - 1] = {0.5, 1, 2, 4};

    return 1 + (tolerance - 1) * shares[shade];
}

static const char *shade_of(double ratio, double tolerance)
{
    size_t shade = 0;

    while (shade + 1 < SHADES && ratio > limit_of_shade(shade, tolerance)) {
        shade++;
    }
    return shades[shade];
}

static layout_t lay_out(const fabric_t *fabric)
{
    layout_t layout = {
        .cell = tri_max(CELL_MIN, tri_min(CELL_MAX, GRID_SIZE / fabric->host_count))};
    size_t longest = 0;

    for (size_t i = 0; i < fabric->host_count; i++) {
        longest = tri_max(longest, strlen(fabric->hosts[i]));
    }
    layout.grid = layout.cell * fabric->host_count;
    layout.labels = (longest + 1) * CHARACTER_WIDTH;
    layout.panel = layout.labels + layout.grid + GAP;
    return layout;
}

static void draw_legend(double tolerance, FILE *out)
{
    enum { STEP = 100 };

    fprintf(out,
            "<text x=\"10\" y=\"20\">Each row sends to each column. A shade tells how many times "
            "worse than is typical of the rail.</text>\n");
    for (size_t shade = 0; shade <= SHADES; shade++) {
        fprintf(out, "<rect x=\"%zu\" y=\"30\" width=\"14\" height=\"14\" fill=\"%s\"/>",
                10 + shade * STEP, shade < SHADES ? shades[shade] : failed_shade);
        fprintf(out, "<text x=\"%zu\" y=\"41\">", 28 + shade * STEP);
        if (shade + 1 < SHADES) {
            fprintf(out, "up to %.3g", limit_of_shade(shade, tolerance));
        } else {
            fputs(shade < SHADES ? "worse" : "failed", out);
        }
        fputs("</text>\n", out);
    }
}

static void draw_labels(const fabric_t *fabric, const layout_t *layout, FILE *out)
{
    const size_t step = (LABEL_SIZE + layout->cell) / layout->cell;

    for (size_t i = 0; i < fabric->host_count; i += step) {
        const size_t middle = i * layout->cell + (layout->cell + LABEL_SIZE) / 2 - 2;

        fprintf(out, "<text x=\"-4\" y=\"%zu\" text-anchor=\"end\">", middle);
        write_escaped(out, FOR_XML, fabric->hosts[i]);
        fprintf(out, "</text><text x=\"4\" y=\"%zu\" transform=\"rotate(-90)\">", middle);
        write_escaped(out, FOR_XML, fabric->hosts[i]);
        fputs("</text>\n", out);
    }
}

/* Only an outlier gets a tooltip, which keeps the file small. */
static void draw_cell(const fabric_t *fabric, const layout_t *layout, const link_t *link,
                      const char *shade, FILE *out)
{
    fprintf(out, "<rect x=\"%zu\" y=\"%zu\" width=\"%zu\" height=\"%zu\" fill=\"%s\"",
            link->to * layout->cell, link->from * layout->cell, layout->cell, layout->cell, shade);
    if (!link->is_outlier) {
        fputs("/>\n", out);
        return;
    }
    fputs("><title>", out);
    write_escaped(out, FOR_XML, fabric->hosts[link->from]);
    fputs(" to ", out);
    write_escaped(out, FOR_XML, fabric->hosts[link->to]);
    if (MEASURED == link->outcome) {
        fprintf(out, ": %.2f us, %.1f MB/s", link->latency_us, link->megabytes_per_s);
    } else {
        fprintf(out, ": %s", outcome_name(link->outcome));
    }
    fputs("</title></rect>\n", out);
}

static void draw_grid(const fabric_t *fabric, const layout_t *layout, size_t rail, bool is_latency,
                      double tolerance, FILE *out)
{
    fprintf(out, "<g transform=\"translate(%zu %zu)\">\n",
            layout->labels + (is_latency ? 0 : layout->panel + GAP),
            LEGEND_HEIGHT + rail * (layout->panel + GAP) + layout->labels + GAP / 3);
    draw_labels(fabric, layout, out);
    for (const link_t *link = fabric->links; link < fabric->links + fabric->link_count; link++) {
        if (rail != link->rail) {
            continue;
        }
        const char *shade = failed_shade;
        if (MEASURED == link->outcome) {
            shade = shade_of(is_latency ? latency_ratio(fabric, link)
                                        : bandwidth_ratio(fabric, link),
                             tolerance);
        }
        draw_cell(fabric, layout, link, shade, out);
    }
    fprintf(out, "<rect width=\"%zu\" height=\"%zu\" fill=\"none\" stroke=\"#888\"/>\n",
            layout->grid, layout->grid);
    fprintf(out, "<text y=\"%zu\">%s</text></g>\n", layout->grid + LABEL_SIZE + 4,
            is_latency ? "latency" : "bandwidth");
}

void write_heat_map(const fabric_t *fabric, double tolerance, FILE *out)
{
    const layout_t layout = lay_out(fabric);

    fprintf(out,
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%zu\" height=\"%zu\" "
            "font-family=\"sans-serif\" font-size=\"%d\">\n"
            "<rect width=\"100%%\" height=\"100%%\" fill=\"white\"/>\n",
            tri_max(MIN_WIDTH, 2 * layout.panel + GAP),
            LEGEND_HEIGHT + fabric->rail_count * (layout.panel + GAP), LABEL_SIZE);
    draw_legend(tolerance, out);
    for (size_t rail = 0; rail < fabric->rail_count; rail++) {
        fprintf(out, "<text x=\"10\" y=\"%zu\" font-weight=\"bold\">",
                LEGEND_HEIGHT + rail * (layout.panel + GAP));
        write_escaped(out, FOR_XML, fabric->rails[rail].name);
        if (fabric->rails[rail].measured_count > 0) {
            fprintf(out, ": typically %.2f us and %.1f MB/s", fabric->rails[rail].latency_us,
                    fabric->rails[rail].megabytes_per_s);
        }
        fputs("</text>\n", out);
        draw_grid(fabric, &layout, rail, true, tolerance, out);
        draw_grid(fabric, &layout, rail, false, tolerance, out);
    }
    fputs("</svg>\n", out);
}
